// The state machine of a middle aggregator, which joins two machines. *Below* is an aggregator's machine,
// which serves the rings of this realm. *Above* is a trainer's machine in a ring of one, which commits to the
// parent. Where a trainer would hand a round to the user's thread, the machine below opens that round for its
// rings. The mean of their commits is then the trainer's update.
//
// A middle aggregator stores only its residual on disk. Its rings keep their results until they are given the
// next round, and the machine above keeps the result for the parent in the same way.
#pragma once

#include <deque>

#include "roles/aggregator/machine.hpp"
#include "roles/trainer/machine.hpp"

namespace fedring::roles::middle {

using Action = std::variant<aggregator::Action, trainer::Announce, trainer::Dial, trainer::Tell,
                            trainer::HangUp, trainer::Restore, trainer::Retain, trainer::Encode>;
using Actions = std::vector<Action>;

class Machine {
 public:
  /// Committers dial `address`. The job must outlive the machine.
  Machine(job::Tier tier, Incarnation incarnation, std::string address, Time now);
  Machine(Machine&&) = delete;

  /// Ticks, signals and the broker's state come this way too.
  Actions from_below(const aggregator::Input& input, Time now);
  Actions from_above(const trainer::Input& input, Time now);

  /// The broker takes only one will, and the parent gets it. The trainers below need no will, as they follow
  /// the next incarnation when they hear it.
  [[nodiscard]] TrainerHeartbeat will() const { return above_.will(); }
  /// Empty until this aggregator has asked to be admitted.
  [[nodiscard]] const job::Tensors& tensors() const { return tensors_; }

 private:
  Actions settle();
  void follow_run();
  void take(const trainer::Actions& actions);
  void take(const aggregator::Actions& actions);
  void pass_up();
  void describe();

  void perform(const trainer::FormRing& form) { view_ = form.view.number; }
  void perform(const trainer::ExchangeState& exchange) {
    for_above_.emplace_back(trainer::StatesExchanged{view_, {exchange.state}});
  }
  void perform(const trainer::ReduceUpdates& reduce) {
    for_above_.emplace_back(trainer::Transferred{view_, reduce.update});
  }
  void perform(const trainer::Retain& retain);
  void perform(const trainer::Train& train);
  void perform(const Log& line) { actions_.emplace_back(aggregator::Action(line)); }
  void perform(const Exit& exit);
  template <class Other>
  void perform(const Other& action) {
    if constexpr (std::is_constructible_v<Action, Other>) actions_.emplace_back(action);
  }

  const job::Tier tier_;
  const Incarnation incarnation_;
  const std::string address_;
  Time now_;
  bool has_broker_ = false;
  bool ended_ = false;

  trainer::Machine above_;
  std::optional<aggregator::Machine> below_;  // Once the run is known.
  std::deque<trainer::Input> for_above_;
  std::deque<aggregator::Input> for_below_;
  Actions actions_;

  job::Tensors tensors_;
  ViewNumber view_;
  trainer::Ticket ticket_;
  KeptCheckpoints checkpoints_;
};

}  // namespace fedring::roles::middle
