// A process that this one starts, and that cannot outlive it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fedring::orchestrator {

struct Launch {
  std::vector<std::string> command;                ///< Run as it is, with no shell.
  std::filesystem::path log;                       ///< Its stdout and stderr are appended to this.
  std::map<std::string, std::string> environment;  ///< On top of this process's.
  std::filesystem::path directory;
};

struct ExitStatus {
  int status = 0;
  int signal = 0;  ///< If one killed it.

  [[nodiscard]] bool clean() const { return status == 0 && signal == 0; }
  /// "exited with status 2"
  [[nodiscard]] std::string text() const;
};

/// The child has a process group of its own, so Ctrl-C reaches only its parent, and whatever it starts ends
/// with it. The kernel kills it when the thread that started it ends.
class Child {
 public:
  /// Throws InputError if the program cannot be started.
  explicit Child(const Launch& launch);
  Child(Child&&) = delete;
  /// Kills it, if it still runs.
  ~Child();

  /// Does not block.
  const std::optional<ExitStatus>& ending();
  void signal(int number);
  [[nodiscard]] pid_t pid() const { return pid_; }

  /// What it has written, or the last `most` bytes of that.
  [[nodiscard]] std::string output(std::size_t most = std::size_t{1} << 20U) const;

 private:
  void reap();

  std::filesystem::path log_;
  std::uint64_t log_start_ = 0;
  pid_t pid_ = -1;
  std::optional<ExitStatus> ending_;
};

}  // namespace fedring::orchestrator
