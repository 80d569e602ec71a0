#include "channels/collective/collective.hpp"

#include <cassert>
#include <utility>

namespace fedring::channels {

struct Handle::State {
  Loop& loop;
  std::optional<Outcome> outcome;
  std::vector<std::function<void(const Outcome&)>> callbacks;
};

Handle::Handle(Loop& loop) : state_(std::make_shared<State>(State{loop})) {}

bool Handle::finished() const { return state_->outcome.has_value(); }

void Handle::then(std::function<void(const Outcome&)> callback) const {
  if (!finished()) return state_->callbacks.push_back(std::move(callback));
  state_->loop.post([state = state_, callback = std::move(callback)] { callback(state->outcome.value()); });
}

void Handle::finish(Outcome outcome) const {
  assert(!finished());
  state_->outcome = std::move(outcome);
  for (auto& callback : std::exchange(state_->callbacks, {})) then(std::move(callback));
}

}  // namespace fedring::channels
