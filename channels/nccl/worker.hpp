// The one thread of a process that calls NCCL, with a watchdog on the loop. Being one, it never aborts a
// communicator while another call is under way, and it starts a view only when the last is gone.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "channels/nccl/communicator.hpp"
#include "channels/nccl/nccl.hpp"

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
  [[nodiscard]] std::shared_ptr<Pulse> pulse() const { return {shared_, &shared_->pulse}; }

 private:
  /// A thread that hangs is left behind, and keeps this.
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    Loop* loop = nullptr;                         // Null once the worker is going.
    std::deque<std::pair<Callback, Done>> tasks;  // The first is under way.
    Pulse pulse;
  };

  static void serve(Shared& shared);
  void watch();

  Duration abort_time_;
  Nccl::Lost lost_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::thread thread_;
  Timer watchdog_;
  std::uint64_t last_beats_ = 0;
  Duration still_for_{};
  bool given_up_ = false;
};

}  // namespace fedring::channels::nccl
