#include "orchestrator/simulation/world/world.hpp"

#include <algorithm>
#include <utility>

namespace fedring::simulation {
namespace {

constexpr auto later = [](const auto& a, const auto& b) {
  return std::tie(a.time, a.order) > std::tie(b.time, b.order);
};

}  // namespace

void World::after(Duration delay, Callback callback) { after(delay, nullptr, std::move(callback)); }

void World::after(Duration delay, const ProcessRef& process, Callback callback) {
  queue_.push_back({now_ + delay, order_++, process, std::move(callback)});
  std::ranges::push_heap(queue_, later);
}

void World::thaw(const ProcessRef& process) {
  process->frozen = false;
  for (const Callback& callback : std::exchange(process->backlog, {})) {
    if (process->alive) callback();
  }
}

void World::step() {
  std::ranges::pop_heap(queue_, later);
  Scheduled next = std::move(queue_.back());
  queue_.pop_back();
  now_ = next.time;
  if (next.process && !next.process->alive) return;
  if (next.process && next.process->frozen) return next.process->backlog.push_back(std::move(next.callback));
  next.callback();
}

}  // namespace fedring::simulation
