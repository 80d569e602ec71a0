#include "uplink/release_file.hpp"

#include <fmt/format.h>

#include <fstream>

#include "diagnostics/error.hpp"
#include "tensor/files/file.hpp"

namespace fedring::uplink {
namespace {

std::string digits_of(const roles::Bytes& bytes) {
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(bytes.value)), ""));
}

}  // namespace

bool ReleaseFile::record(const roles::Bytes& subject, const roles::Bytes& statement) {
  const std::string line = fmt::format("1 {} {}", digits_of(subject), digits_of(statement));
  const std::filesystem::path folder = absolute(path_).parent_path();
  tensor::make_folder(folder);
  const tensor::File file(path_, tensor::File::Mode::append);
  const bool is_new = file.size() == 0;
  // The first newline ends any line that a crash has cut short.
  file.write(0, std::as_bytes(std::span<const char>('\n' + line + '\n')));
  file.sync();
  if (is_new) tensor::File(folder, tensor::File::Mode::read).sync();
  return first_line_like(line) == line;
}

// Finds the first whole line on the same subject.
std::string ReleaseFile::first_line_like(const std::string& line) const {
  const std::string subject = line.substr(0, line.rfind(' '));
  std::ifstream lines(path_);
  for (std::string each; std::getline(lines, each);) {
    if (each.size() == line.size() && each.starts_with(subject)) return each;
  }
  throw RunError(path_.string() + ": cannot read back the line that was just written");
}

}  // namespace fedring::uplink
