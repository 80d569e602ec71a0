// The one thread of a process that calls NCCL, with a watchdog on the loop. As there is only one such thread,
// no communicator is aborted while another call uses it.
//
// An abort waits for the other members on its host, so a member that is frozen or stuck holds up everybody's
// abort. The watchdog then leaves the thread behind in that abort, and a new thread takes the remaining
// tasks.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "channels/collective/nccl/communicator.hpp"
#include "channels/collective/nccl/nccl.hpp"

namespace fedring::channels::nccl {

class Worker {
 public:
  /// Runs on the loop after a task. `error` is the text of what the task threw, if it threw.
  using Done = std::function<void(const std::optional<std::string>& error)>;

  Worker(Loop& loop, const Nccl::Options& options);
  Worker(Worker&&) = delete;
  /// Waits for the tasks, unless one hangs.
  ~Worker();

  void run(Callback task, Done done);
  /// Returns a function by which a task posts to the loop. That does nothing once the worker is gone.
  [[nodiscard]] std::function<void(Callback)> poster() const;
  [[nodiscard]] std::shared_ptr<Liveness> liveness() const { return {shared_, &shared_->liveness}; }

 private:
  /// The state that the threads share. A thread that is left behind keeps it alive.
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    Loop* loop = nullptr;                         // Null once the destructor has begun.
    std::deque<std::pair<Callback, Done>> tasks;  // The first is under way.
    std::thread::id serving;                      // The thread that is not left behind.
    int left_behind = 0;                          // Threads that are still in their aborts.
    Liveness liveness;
  };

  static void serve(Shared& shared);
  /// The caller holds the mutex.
  void start_thread();
  void watch();

  Duration abort_time_;
  std::shared_ptr<tensor::Device> gpu_;
  Nccl::Lost lost_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::thread thread_;
  Timer watchdog_;
  std::uint64_t last_progress_ = 0;
  Duration stalled_for_{};
  bool given_up_ = false;
};

}  // namespace fedring::channels::nccl
