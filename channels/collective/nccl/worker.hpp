// The thread of a process that calls NCCL, with a watchdog on the loop. As there is one such thread, no
// communicator is aborted while another call uses it.
//
// An abort waits for the other members on its host, so one that is frozen or stuck holds up everybody's. The
// watchdog then leaves the thread behind in that abort, and a new thread takes the remaining tasks.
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
  /// Runs on the loop, with what the task threw if it did.
  using Done = std::function<void(const std::optional<std::string>& error)>;

  Worker(Loop& loop, const Nccl::Options& options);
  Worker(Worker&&) = delete;
  /// Waits for the tasks, unless one hangs.
  ~Worker();

  void run(Callback task, Done done);
  /// Lets a task post to the loop, for as long as the worker is there.
  [[nodiscard]] std::function<void(Callback)> poster() const;
  [[nodiscard]] std::shared_ptr<Liveness> liveness() const { return {shared_, &shared_->liveness}; }

 private:
  /// A thread that is left behind keeps this.
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    Loop* loop = nullptr;                         // Null once the worker is going.
    std::deque<std::pair<Callback, Done>> tasks;  // The first is under way.
    std::thread::id serving;                      // The thread that is not left behind.
    int left_behind = 0;                          // Threads that are still in their aborts.
    Liveness liveness;
  };

  static void serve(Shared& shared);
  /// With the mutex held.
  void start_thread();
  void watch();

  Duration abort_time_;
  std::shared_ptr<tensor::Device> gpu_;
  Nccl::Lost lost_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::thread thread_;
  Timer watchdog_;
  std::uint64_t last_beats_ = 0;
  Duration still_for_{};
  bool given_up_ = false;
};

}  // namespace fedring::channels::nccl
