// The kinds of error, and the exit status of those that reach a user.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace fedring {

inline constexpr int status_done = 0;
inline constexpr int status_failed = 1;
inline constexpr int status_bad_input = 2;

/// The usage, the job or the data is wrong. Trying again will not help.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Something failed while the job was running.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The job had ended before this trainer could get what it asked for. Its program has nothing to do, and
/// exits with status 0.
class JobEnded : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A peer sent something malformed or out of order. The message is dropped and logged, and the job goes on.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What the current `errno` means.
std::string system_cause();

/// Runs the body of a `main`. What it throws is printed to stderr and becomes the exit status.
int exit_status_of(const std::function<int()>& body) noexcept;

}  // namespace fedring
