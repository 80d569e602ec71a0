// Whom the aggregator expects, and for how long it waits for them before its first round.
//
// The job file says how many trainers each realm has. Those trainers are *expected*, and the default quorum
// follows from them. Before its first round the aggregator also *awaits* whoever was a member before a
// restart. The wait begins when the aggregator first hears itself through the broker.
//
// A middle aggregator asks to be admitted only when its own wait is over. Until then it is *gathering*, and
// its parent answers each of its heartbeats with a handshake.
#pragma once

#include "roles/aggregator/membership/channel_manager.hpp"

namespace fedring::roles::aggregator {

class ExpectedMembers {
 public:
  /// `known` are the trainers that the last incarnation in this process had. That list is newer than the
  /// checkpoint's members. `tier` and `members` must outlive this object.
  ExpectedMembers(const job::Tier& tier, const ChannelManager& members,
                  const std::optional<Progress>& resumed, const std::optional<std::vector<TrainerId>>& known);

  /// Only the first call counts.
  void begin_wait(Time now) { since_ = since_.value_or(now); }
  /// From now on, nobody is awaited who has yet to be started.
  void hurry() { is_hurried_ = true; }
  /// This process did not run for the time `frozen`, which does not count as waiting.
  void discount(Duration frozen) {
    if (since_) *since_ += frozen;
  }
  /// Follows the channel manager's list of revoked kits, whose holders are not expected.
  void forget_revoked();
  /// The trainer is known to be on its way, so its `join_wait_s` begins anew.
  void expect_soon(const TrainerId& id, Time now) {
    due_by_[id] = now + tier_.role().join_wait + 2 * reconnect_time;
  }
  void hear_gathering(const TrainerHeartbeat& middle, Time now);

  [[nodiscard]] std::size_t quorum() const { return quorum_; }
  [[nodiscard]] Duration waited(Time now) const { return now - since_.value_or(now); }
  /// Whether the wait has begun, and `join_wait_s` has not passed for all.
  [[nodiscard]] bool is_within_wait(Time now) const {
    return since_ && (waited(now) < tier_.role().join_wait || expects_anyone_soon(now));
  }
  [[nodiscard]] bool expects_soon(const TrainerId& id, Time now) const {
    return !is_hurried_ && due_by_.contains(id) && now < due_by_.at(id);
  }
  /// Whether the middle aggregators below are to stop waiting too.
  [[nodiscard]] bool is_urgent(Time now) const {
    return is_hurried_ || (waited(now) >= tier_.role().join_wait && !expects_anyone_soon(now));
  }
  [[nodiscard]] bool awaits_anyone(Time now) const;
  /// Whether the trainers that have come make up enough rings for a round.
  [[nodiscard]] bool have_quorum() const;

  /// While `is_gathering`, the names of the awaited trainers that have not come. Later, the names of the
  /// expected trainers that are no members.
  [[nodiscard]] std::vector<std::string> absent(bool is_gathering, Time now) const;
  /// What each middle aggregator that is still gathering has said of its own trainers.
  [[nodiscard]] std::map<TrainerId, Roster> gathering_middles(Time now) const;

 private:
  struct Middle {
    Roster roster;
    Time heard_at;
  };

  [[nodiscard]] bool expects_anyone_soon(Time now) const;
  [[nodiscard]] bool awaits(const TrainerId& id, Time now) const;
  /// Null unless `id` is a middle aggregator that is still gathering.
  [[nodiscard]] const Roster* roster_below(const TrainerId& id, Time now) const;

  const job::Tier& tier_;
  const ChannelManager& members_;
  bool is_resumed_;
  std::set<TrainerId> expected_;
  std::size_t quorum_;
  std::vector<TrainerId> awaited_;
  std::optional<Time> since_;
  bool is_hurried_ = false;
  std::map<TrainerId, Time> due_by_;
  std::map<TrainerId, Middle> middles_;
};

}  // namespace fedring::roles::aggregator
