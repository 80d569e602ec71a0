// Starts a child process that cannot outlive this process.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fedring::orchestrator {

struct Launch {
  std::vector<std::string> command;  ///< Run as it is, with no shell.
  std::filesystem::path log;         ///< The child's stdout and stderr are appended to this file.
  std::map<std::string, std::string> environment;  ///< Added to this process's environment.
  std::filesystem::path directory;
};

struct ExitStatus {
  int status = 0;
  int signal = 0;  ///< The signal that killed the process, or 0.

  [[nodiscard]] bool clean() const { return status == 0 && signal == 0; }
  /// "exited with status 2"
  [[nodiscard]] std::string text() const;
};

/// The child has a process group of its own, so Ctrl-C reaches only its parent, and the processes that the
/// child starts end with it. The kernel kills the child when the thread that started it ends, and the
/// whole group when this process ends.
class Child {
 public:
  /// Throws InputError if the program cannot be started.
  explicit Child(const Launch& launch);
  Child(Child&&) = delete;
  /// Kills the child, if it still runs.
  ~Child();

  /// Empty while the child runs. Does not block.
  const std::optional<ExitStatus>& exit_status();
  void signal(int number);
  [[nodiscard]] pid_t pid() const { return pid_; }

  /// The last `most` bytes that the child has written.
  [[nodiscard]] std::string output(std::size_t most = std::size_t{1} << 20U) const;

 private:
  void reap();

  std::filesystem::path log_;
  std::uint64_t log_start_ = 0;
  pid_t pid_ = -1;
  std::array<int, 2> kill_pipe_{-1, -1};
  std::optional<ExitStatus> exit_status_;
};

}  // namespace fedring::orchestrator
