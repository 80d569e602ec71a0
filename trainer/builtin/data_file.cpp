#include "trainer/builtin/data_file.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <memory>
#include <vector>

#include "diagnostics/error.hpp"

namespace fedring::builtin {

std::string read_data_file(const std::filesystem::path& path) {
  const auto refusal = [&](const std::string& cause) {
    return InputError(fmt::format("{}: {}", path.string(), cause));
  };
  const char* const too_large = "it is larger than the limit of 2 GiB";

  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) throw refusal("cannot read it: " + error.message());
  if (!is_regular_file(status))
    throw refusal(is_directory(status) ? "it is a folder, not a file" : "it is not a regular file");
  if (file_size(path) > max_data_file_bytes) throw refusal(too_large);

  // zlib passes a file that is not gzipped through as it is.
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), &gzclose);
  if (!file) throw refusal("cannot read it: " + system_cause());
  std::string bytes;
  std::vector<char> block(std::size_t{1} << 20U);
  for (int count = 0; (count = gzread(file.get(), block.data(), static_cast<unsigned>(block.size()))) > 0;) {
    if (bytes.size() + count > max_data_file_bytes) throw refusal(too_large);
    bytes.append(block.data(), count);
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_ERRNO) throw refusal("cannot read it: " + system_cause());
  if (code != Z_OK) throw refusal(code == Z_BUF_ERROR ? "it is truncated" : "its gzip data is damaged");
  if (bytes.empty()) throw refusal("it is empty");
  return bytes;
}

}  // namespace fedring::builtin
