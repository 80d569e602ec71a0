#include "uplink/release_file.hpp"

#include <fmt/format.h>

#include <fstream>

#include "tensor/files/file.hpp"

namespace fedring::uplink {
namespace {

std::string digits_of(const roles::Bytes& bytes) {
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(bytes.value)), ""));
}

}  // namespace

bool ReleaseFile::record(const roles::Bytes& subject, const roles::Bytes& statement) {
  const std::string line = fmt::format("1 {} {}", digits_of(subject), digits_of(statement));
  tensor::make_folder(absolute(path_).parent_path());
  const tensor::File file(path_, tensor::File::Mode::append);
  // The first newline ends any line that a crash has cut short.
  if (!first_line_like(line)) file.write(0, std::as_bytes(std::span<const char>('\n' + line + '\n')));
  file.sync();
  return first_line_like(line) == line;
}

// Finds the first whole line on the same subject.
std::optional<std::string> ReleaseFile::first_line_like(const std::string& line) const {
  const std::string subject = line.substr(0, line.rfind(' '));
  std::ifstream lines(path_);
  for (std::string each; std::getline(lines, each);) {
    if (each.size() == line.size() && each.starts_with(subject)) return each;
  }
  return std::nullopt;
}

}  // namespace fedring::uplink
