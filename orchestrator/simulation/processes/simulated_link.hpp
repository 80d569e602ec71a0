// One end of an uplink's connection. As on a real one, slices wait their turn and can be withdrawn while they
// wait, and a message waits for one slice at most.
#pragma once

#include <deque>

#include "channels/runtime/cancellation_guard.hpp"
#include "orchestrator/simulation/world/environment.hpp"

namespace fedring::simulation {

class SimulatedLink {
 public:
  /// A transfer has `slices` slices.
  SimulatedLink(Environment& env, ProcessRef process, Socket socket, std::size_t slices)
      : env_(env), process_(std::move(process)), socket_(std::move(socket)), slices_(slices) {}

  // Each `arrival` runs in the other process.
  void say(Callback arrival) const { socket_.send(std::move(arrival)); }

  void send(std::uint64_t tag, Callback arrival) {
    waiting_.emplace_back(tag, std::move(arrival));
    if (!is_sending_) send_next();
  }

  void withdraw(std::uint64_t tag) {
    std::erase_if(waiting_, [tag](const auto& slice) { return slice.first == tag; });
  }

 private:
  void send_next() {
    is_sending_ = !waiting_.empty();
    if (!is_sending_) return;
    const Duration time = env_.transfer_time() / slices_;
    socket_.send(std::move(waiting_.front().second), time);
    waiting_.pop_front();
    env_.world.after(time, process_, alive_.wrap([this] { send_next(); }));
  }

  Environment& env_;
  ProcessRef process_;
  Socket socket_;
  std::size_t slices_;
  std::deque<std::pair<std::uint64_t, Callback>> waiting_;
  bool is_sending_ = false;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::simulation
