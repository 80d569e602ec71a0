#include "orchestrator/run/child.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!added.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : added) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

/// Runs between fork and exec, where other threads' locks are never released, so it must not allocate. It
/// returns only if it fails.
void become(const Launch& launch, char** arguments, char** environment, pid_t parent) {
  if (::setpgid(0, 0) != 0 || ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) return;
  const int nothing = ::open("/dev/null", O_RDONLY);
  const int log = ::open(launch.log.c_str(), O_WRONLY | O_APPEND);
  if (nothing < 0 || log < 0) return;
  if (::dup2(nothing, STDIN_FILENO) < 0 || ::dup2(log, STDOUT_FILENO) < 0 || ::dup2(log, STDERR_FILENO) < 0)
    return;
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  std::signal(SIGPIPE, SIG_DFL);  // Paho ignores SIGPIPE, and the child would inherit that.
  if (!launch.directory.empty() && ::chdir(launch.directory.c_str()) != 0) return;
  ::execvpe(arguments[0], arguments, environment);
}

/// When one end of a pipe closes, the kernel signals the owner of the other end. Both ends close when this
/// process dies, in whatever way.
std::array<int, 2> pipe_that_kills(pid_t group) {
  std::array<int, 2> ends{-1, -1};
  std::ignore = ::pipe2(ends.data(), O_CLOEXEC);
  for (const int end : ends) {
    ::fcntl(end, F_SETOWN, -group);
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
  return ends;
}

}  // namespace

std::string ExitStatus::text() const {
  return signal != 0 ? fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal))
                     : fmt::format("exited with status {}", status);
}

Child::Child(const Launch& launch)
    : log_(launch.log), log_start_(tensor::File(log_, tensor::File::Mode::update).size()) {
  std::vector<std::string> command = launch.command;
  std::vector<std::string> environment = environment_with(launch.environment);
  std::vector<char*> arguments = pointers_to(command);
  std::vector<char*> entries = pointers_to(environment);

  // The pipe closes when exec succeeds, and carries errno if it does not.
  std::array<int, 2> report{};
  if (::pipe2(report.data(), O_CLOEXEC) != 0) throw RunError("cannot start a process: " + system_cause());
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ == 0) {
    become(launch, arguments.data(), entries.data(), parent);
    const int error = errno;
    std::ignore = ::write(report[1], &error, sizeof error);
    ::_exit(status_failed);
  }
  int error = pid_ < 0 ? errno : 0;
  ::close(report[1]);
  std::ignore = TEMP_FAILURE_RETRY(::read(report[0], &error, sizeof error));
  ::close(report[0]);
  if (error == 0) {
    kill_pipe_ = pipe_that_kills(pid_);
    return;
  }
  if (pid_ > 0) reap();
  throw InputError(
      fmt::format("cannot start {}: {}", quote(command.front()), std::generic_category().message(error)));
}

Child::~Child() {
  if (!exit_status_) reap();
}

const std::optional<ExitStatus>& Child::exit_status() {
  siginfo_t facts{};
  if (!exit_status_ && ::waitid(P_PID, pid_, &facts, WEXITED | WNOHANG | WNOWAIT) == 0 &&
      facts.si_pid == pid_)
    reap();
  return exit_status_;
}

// Until the child is reaped its id cannot be reused, so the signal reaches its group and no other.
void Child::reap() {
  ::kill(-pid_, SIGKILL);
  ::kill(pid_, SIGKILL);
  for (const int end : kill_pipe_) ::close(end);
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
  exit_status_ = WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)}
                                     : ExitStatus{.status = WEXITSTATUS(status)};
}

void Child::signal(int number) {
  if (!exit_status()) ::kill(-pid_, number);
}

std::string Child::output(std::size_t most) const {
  const tensor::File file(log_, tensor::File::Mode::read);
  const std::uint64_t end = file.size();
  const std::uint64_t size = std::min<std::uint64_t>(end - std::min(end, log_start_), most);
  return file.read_text(end - size, size);
}

}  // namespace fedring::orchestrator
