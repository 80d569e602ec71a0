#include "roles/trainer/membership.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace fedring::roles::trainer {
namespace {

/// A longer list of tensors is sent once and not with each heartbeat. If the list is lost, the aggregator
/// asks for it again with an empty view.
constexpr std::size_t most_tensors_repeated = 1000;

}  // namespace

bool Membership::is_new(const View& view) const {
  const auto newest = newest_views_.find(view.aggregator);
  return view.number > (newest == newest_views_.end() ? ViewNumber{} : newest->second);
}

std::optional<Rank> Membership::take(const View& view) {
  assert(is_new(view));
  newest_views_[view.aggregator] = view.number;
  const auto own = std::ranges::find_if(view.members, [this](const Member& member) {
    return member.id == self_.id && member.incarnation == self_.incarnation;
  });
  if (own == view.members.end()) {
    leave_view();
    return std::nullopt;
  }
  view_ = view;
  fault_.reset();
  return Rank{static_cast<std::uint64_t>(own - view.members.begin())};
}

void Membership::leave_view() {
  view_.reset();
  fault_.reset();
  has_applied_ = false;
}

bool Membership::take_nccl_id(ViewNumber view, const std::string& id) {
  if (!view_ || view_->number != view) return false;
  if (id.empty() || !view_->nccl_id.empty()) return false;
  view_->nccl_id = id;
  return true;
}

bool Membership::note_fault(const RingBroke& broke) {
  if (!view_ || view_->number != broke.view) return false;
  assert(broke.peer.value < view_->members.size());
  fault_ = RingFault{broke.view, view_->members[broke.peer.value].id, broke.cause};
  return true;
}

void Membership::set_model(job::Tensors tensors, std::optional<job::Columns> columns,
                           std::optional<job::ConfigFiles> config) {
  self_.tensors = std::move(tensors);
  self_.capabilities.columns = columns;
  self_.capabilities.config = std::move(config);
}

bool Membership::set_below(Roster below, bool able) {
  const bool has_changed = able != able_ || !below_ || below_->realms != below.realms;
  below_ = std::move(below);
  able_ = able;
  return has_changed;
}

bool Membership::has_nothing_new(bool is_training) const {
  if (!view_ || fault_ || lacks_its_backend() || below_) return false;
  return announced_ == std::pair(view_->number, is_training);
}

bool Membership::is_due(bool is_training, Time now) const {
  const Duration timeout = aggregator_.failure_timeout();
  return now - announced_at_ >=
         (has_nothing_new(is_training) ? slow_heartbeat_period(timeout) : heartbeat_period(timeout));
}

bool Membership::is_due_soon(bool is_training, Time now) const {
  return has_nothing_new(is_training) &&
         is_due(is_training, now + heartbeat_period(aggregator_.failure_timeout()));
}

void Membership::announce(TrainerHeartbeat::State state, const std::string& cause, bool is_training,
                          Time now) {
  announced_at_ = now;
  announced_ = {view_ ? view_->number : ViewNumber{}, is_training};
  if (!has_broker_) return;
  if (state == TrainerHeartbeat::State::alive && self_.tensors.empty())
    state = TrainerHeartbeat::State::gathering;
  const Incarnation aggregator = aggregator_.followed().incarnation;
  const bool applies = aggregator && !view_ && state == TrainerHeartbeat::State::alive;
  const bool lists_tensors = applies && (!has_applied_ || self_.tensors.size() <= most_tensors_repeated);
  has_applied_ = has_applied_ || applies;
  actions_.emplace_back(Announce{{
      .id = self_.id,
      .incarnation = self_.incarnation,
      .state = state,
      .sequence = ++sequence_,
      .aggregator = aggregator,
      .view = announced_.first,
      .address = self_.address,
      .training = is_training,
      .tensors = lists_tensors ? std::optional(self_.tensors) : std::nullopt,
      .capabilities = lists_tensors || lacks_its_backend() ? std::optional(self_.capabilities) : std::nullopt,
      .nccl_id = view_ ? view_->nccl_id : "",
      .fault = fault_,
      .cause = cause,
      .below = below_,
      .able = able_,
      .past_sums = past_sums_,
  }});
}

}  // namespace fedring::roles::trainer
