// A middle aggregator's whole protocol: an aggregator's machine below, and above it a trainer's, in a ring of
// one. What the second would have a user train, the first has its own rings train.
//
// It stores only its residual. Its rings keep their results until they are given the next round, and it keeps
// its own.
#pragma once

#include <deque>

#include "roles/aggregator/machine.hpp"
#include "roles/trainer/machine.hpp"

namespace fedring::roles::middle {

/// An allreduce is of its own change alone, which the driver may have to compress.
using Action =
    std::variant<aggregator::Action, trainer::Announce, trainer::Dial, trainer::Tell, trainer::HangUp,
                 trainer::Allreduce, trainer::Restore, trainer::Retain, trainer::SaveResidual>;
using Actions = std::vector<Action>;

class Machine {
 public:
  /// Committers dial `address`. The job must outlive the machine.
  Machine(job::Tier tier, Incarnation incarnation, std::string address, Time now);
  Machine(Machine&&) = delete;

  /// Ticks, signals and the broker's state come this way too.
  Actions from_below(const aggregator::Input& input, Time now);
  Actions from_above(const trainer::Input& input, Time now);

  /// The broker takes one will. Trainers need none, as they follow the next life when they hear it.
  [[nodiscard]] TrainerHeartbeat will() const { return above_.will(); }
  [[nodiscard]] ViewNumber view() const { return view_; }
  /// Once it has asked to be admitted.
  [[nodiscard]] const job::Tensors& tensors() const { return tensors_; }

 private:
  Actions settle();
  void follow_run();
  void take(const trainer::Actions& actions);
  void take(const aggregator::Actions& actions);
  void pass_up();
  void describe();

  void perform(const trainer::FormRing& form) { view_ = form.view.number; }
  void perform(const trainer::ExchangeState& call) {
    for_above_.emplace_back(trainer::StatesExchanged{view_, {call.state}});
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
