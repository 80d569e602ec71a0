#include "channels/collective/sequenced.hpp"

#include <cassert>
#include <utility>

namespace fedring::channels {

Handle Sequenced::enqueue(Callback start) {
  Handle handle(loop_);
  if (failure_) {
    handle.finish({failure_});
  } else {
    queue_.push_back({std::move(start), handle});
    start_next();
  }
  return handle;
}

Handle Sequenced::delegate(std::function<Handle()> start) {
  return enqueue([this, start = std::move(start)] {
    after(start(), [this](const Outcome& outcome) { finish(outcome); });
  });
}

// This loops, since a long run of operations that finish at once would otherwise recurse.
void Sequenced::start_next() {
  if (std::exchange(starting_, true)) return;
  while (!queue_.empty() && queue_.front().start) std::exchange(queue_.front().start, nullptr)();
  starting_ = false;
}

void Sequenced::finish(Outcome outcome) {
  assert(!queue_.empty() && !queue_.front().start);
  queue_.front().handle.finish(std::move(outcome));
  queue_.pop_front();
  start_next();
}

void Sequenced::fail(std::size_t peer, const std::string& cause) {
  if (failure_) return;
  failure_ = {peer, cause};
  healthy_.cancel();
  stop();
  for (const Operation& operation : std::exchange(queue_, {})) operation.handle.finish({failure_});
}

void Sequenced::after(const Handle& handle, Next next, std::span<const std::size_t> ranks) {
  handle.then(healthy_.wrap([this, ranks, next = std::move(next)](const Outcome& outcome) {
    if (!outcome.failure) return next(outcome);
    fail(ranks.empty() ? outcome.failure->peer : ranks[outcome.failure->peer], outcome.failure->cause);
  }));
}

}  // namespace fedring::channels
