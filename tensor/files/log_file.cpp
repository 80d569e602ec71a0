#include "tensor/files/log_file.hpp"

#include <utility>

#include "diagnostics/log.hpp"

namespace fedring::tensor {

LogFile::LogFile(std::filesystem::path path) : path_(std::move(path)) { open(); }

void LogFile::open() {
  make_folder(absolute(path_).parent_path());
  const File& file = file_.emplace(path_, File::Mode::append);
  const std::uint64_t size = file.size();
  if (size > 0 && file.read_text(size - 1, 1) != "\n") file.write(0, std::as_bytes(std::span("\n", 1)));
}

const File& LogFile::current() {
  if (!file_ || !file_->is_at_its_path()) {
    log::warning("{} has been moved or removed, so a new one is begun", path_.string());
    if (file_) sync();
    open();
  }
  return file_.value();
}

void LogFile::append(std::string_view lines) {
  const File& file = current();
  is_synced_ = false;
  file.write(0, std::as_bytes(std::span(lines)));
}

std::uint64_t LogFile::size() { return current().size(); }

void LogFile::sync() {
  if (!is_synced_) file_.value().sync();
  is_synced_ = true;
}

}  // namespace fedring::tensor
