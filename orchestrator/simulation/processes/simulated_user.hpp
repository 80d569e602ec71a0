// The user's training loop. Trainers have different numbers of batches and of samples, and an optimiser whose
// state goes into every step, so that training twice or out of step shows in the bits.
#pragma once

#include "orchestrator/simulation/world/environment.hpp"
#include "roles/trainer/round_handoff.hpp"

namespace fedring::simulation {

class SimulatedUser {
 public:
  SimulatedUser(Environment& env, ProcessRef process, roles::TrainerId id, roles::trainer::Feed feed);
  SimulatedUser(SimulatedUser&&) = delete;

  [[nodiscard]] roles::trainer::OptimizerState state() const;

  void on(const roles::trainer::Train& train);
  void on(const roles::trainer::ApplyGradient& apply);
  void on(const roles::trainer::GiveRows& give);
  void on(const roles::trainer::Abandon& abandon);
  /// A model for that round has come whole, and may yet be withdrawn.
  void offer_early(roles::Round round, const Symbol& model);

  /// The next batch takes this much longer.
  void delay_next_batch(Duration time) { delay_ = time; }
  /// The next batch gives NaN.
  void poison() { poisoned_ = true; }

 private:
  [[nodiscard]] bool is_wanted() const { return rounds_.is_wanted(work_.value().ticket); }
  void begin_next();
  void look_up(Callback next);
  void next_batch();
  void begin_batch();
  void begin_backward(Duration time_left);
  void finish_batch();
  [[nodiscard]] roles::trainer::GradientReady gradient(roles::Buckets filled) const;
  void push_gradient();
  void step(const Symbol& gradient);
  void commit();

  Environment& env_;
  ProcessRef process_;
  roles::TrainerId id_;
  roles::trainer::Feed feed_;
  bool syncs_gradients_;
  std::uint64_t data_;  // Stands for the trainer's data, and sets how much there is.

  roles::trainer::RoundHandoff rounds_;
  std::optional<roles::trainer::Train> work_;
  std::uint64_t batches_left_ = 0;
  bool awaits_gradient_ = false;
  Callback after_lookup_;
  roles::Report report_;
  Symbol weights_;
  roles::Round ahead_;                   // The round that the loop has begun early.
  std::optional<Symbol> early_weights_;  // The provisional weights of that early forward pass.
  std::uint64_t optimizer_ = 0;
  std::uint64_t steps_ = 0;  // The ring's steps in this round.
  Duration delay_{};
  bool poisoned_ = false;
};

}  // namespace fedring::simulation
