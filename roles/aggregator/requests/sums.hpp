// Adds up the arrays of all trainers, for `Run::sum`. Only the root does, for the trainers of every tier.
//
// One sum is open at a time. Before the first round, it waits up to `join_wait_s` for the expected trainers.
// In a round, it waits for the members that owe a commit, as far as the round's target and deadline allow.
// Either way it needs a quorum, and it does not wait for a trainer that has *passed*: gone on without
// calling.
//
// The totals are stored before anybody is told them, and later callers get the stored ones. So no restart
// leads to two answers.
//
// Under secure aggregation the trainers first send zeros, which settles the shapes and who takes part.
#pragma once

#include "roles/aggregator/membership/expected_members.hpp"
#include "roles/aggregator/requests/secure_sum.hpp"
#include "roles/aggregator/rounds/round_manager.hpp"

namespace fedring::roles::aggregator {

class Sums {
 public:
  /// All that is passed by reference must outlive this object.
  Sums(const job::Tier& tier, const ChannelManager& members, ExpectedMembers& expected, const RunState& run,
       const RoundManager& rounds, SecureSum::Means means, Actions& actions)
      : tier_(tier),
        members_(members),
        expected_(expected),
        run_(run),
        rounds_(rounds),
        means_(means),
        actions_(actions) {}

  /// Returns why the job is to fail, if the trainer's arrays do not fit the others'.
  std::optional<std::string> hear(const TrainerId& trainer, const SumRequest& request, Time now);
  void hear(const TrainerHeartbeat& heartbeat);
  /// Answers the trainer with a sum that has been made.
  void answer(const TrainerId& trainer, const SumRecord& sum);
  void note_saved(const SumRecord& sum, Time now);
  /// Nobody may begin a sum before the first round any more.
  void end_gathering() { is_gathering_ = false; }
  /// Closes the open sum if that is due. Returns why the job is to fail, if the totals overflow.
  std::optional<std::string> tick(Time now);

  /// The trainers that the open sum waits for.
  [[nodiscard]] std::vector<TrainerId> awaited(Time now) const;
  /// The trainers that wait for the open sum.
  [[nodiscard]] std::vector<TrainerId> callers() const;

 private:
  struct OpenSum {
    SumId id;
    Time opened_at{};
    Time deadline = Time::max();
    std::map<TrainerId, Arrays> parts;
    std::set<TrainerId> passed;
    std::shared_ptr<SecureSum> attempt;
  };

  [[nodiscard]] bool is_current(const SumId& id) const;
  [[nodiscard]] std::optional<std::string> objection_to(const SumId& id) const;
  [[nodiscard]] std::vector<TrainerId> invited(Time now) const;
  [[nodiscard]] RingId ring_at_root(const TrainerId& id) const {
    return members_.ring_of(tier_.member_for(id));
  }
  [[nodiscard]] std::optional<TrainerId> one_of_a_ring_that_passed(const std::set<RingId>& present) const;
  std::optional<std::string> add(const TrainerId& trainer, const Arrays& arrays);
  std::optional<std::string> close(Time now);
  std::optional<std::string> advance_attempt(Time now);
  std::optional<std::string> save(SumRecord sum);
  void refuse_callers(const std::string& cause);
  void refuse(const TrainerId& trainer, const SumId& id, const std::string& cause);

  const job::Tier& tier_;
  const ChannelManager& members_;
  ExpectedMembers& expected_;
  const RunState& run_;
  const RoundManager& rounds_;
  SecureSum::Means means_;
  Actions& actions_;
  bool is_gathering_ = true;
  std::optional<OpenSum> open_;
  std::optional<SumId> saving_;
  std::optional<std::vector<TrainerId>> last_trainers_;  // Of the last sum before the first round.
};

}  // namespace fedring::roles::aggregator
