// A file of lines that an operator may truncate, move or remove at any time, as logrotate does. The lines
// that follow go to the file's path all the same. Every failure is a RunError. Calls block.
#pragma once

#include <optional>
#include <string_view>

#include "tensor/files/file.hpp"

namespace fedring::tensor {

class LogFile {
 public:
  /// Creates the file and its folders, if they are missing.
  explicit LogFile(std::filesystem::path path);

  /// `lines` must end with a newline.
  void append(std::string_view lines);
  [[nodiscard]] std::uint64_t size();
  /// Returns once all lines are on the disk. That is at once if no line was added since the last call.
  void sync();

 private:
  void open();
  /// The file that is at the path now.
  const File& current();

  std::filesystem::path path_;
  std::optional<File> file_;
  bool is_synced_ = false;
};

}  // namespace fedring::tensor
