// The event loop that a process's sockets, timers and state machines share.
//
// Everything in channels/ is called, and calls back, on the thread that runs the loop, unless its comment
// says otherwise. A callback never runs inside the call that set it up. Heartbeats depend on the loop, so no
// callback works on more than one chunk of a tensor; longer work goes to `offload`.
#pragma once

#include <bitset>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "channels/runtime/cancellation_guard.hpp"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace fedring::channels {

using Duration = std::chrono::microseconds;
using Callback = std::function<void()>;

/// Time that never jumps, from an arbitrary start.
Duration steady_time();
/// Time since 1970.
Duration calendar_time();

using Cores = std::bitset<1024>;
/// The cores that this process may run on.
Cores usable_cores();

/// A loop must outlive everything that is made on it.
class Loop {
 public:
  Loop();
  ~Loop();

  /// Runs callbacks until `stop`, and may be called again. What a callback throws comes out of `run`.
  void run();
  /// Any thread may call `stop` and `post`.
  void stop();
  void post(Callback callback);

  /// `offload` and `finish` of the loop's own WorkerThread, for callers that need no thread of their own.
  void offload(Callback work, Callback done);
  void finish_offloaded();

  /// Calls back with the signal's name on SIGINT, SIGTERM and SIGHUP.
  void on_termination(std::function<void(const char*)> callback);

  [[nodiscard]] boost::asio::io_context& context();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// A thread for work that would hold up the loop. The thread starts at the first `offload`.
class WorkerThread {
 public:
  explicit WorkerThread(Loop& loop);
  ~WorkerThread();
  WorkerThread(WorkerThread&&) = delete;

  /// Runs `work` after all earlier work, and then `done` on the loop. What `work` throws comes out of
  /// `Loop::run`.
  void offload(Callback work, Callback done);
  /// Waits for the work that has begun, and drops the rest. The destructor does the same.
  void finish();

 private:
  struct Thread;
  Loop& loop_;
  std::unique_ptr<Thread> thread_;
};

/// Waits until a descriptor is readable. Somebody else owns the descriptor, which must outlive the watch.
class ReadWatch {
 public:
  ReadWatch(Loop& loop, int descriptor);
  ~ReadWatch();
  ReadWatch(ReadWatch&&) = delete;

  /// Calls back once, when there is something to read, unless the watch is destroyed first.
  void when_readable(Callback callback);

 private:
  struct State;
  std::unique_ptr<State> state_;
  CancellationGuard waiting_;
};

/// A timer calls back unless it is set again, cancelled or destroyed first.
class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();
  Timer(Timer&&) = delete;

  void after(Duration delay, Callback callback);
  void every(Duration period, Callback callback);
  void cancel();

 private:
  struct State;
  std::unique_ptr<State> state_;
  CancellationGuard waiting_;
};

}  // namespace fedring::channels
