// The user's training loop. Trainers have different numbers of batches and of samples, and an optimiser whose
// state goes into every step, so that training twice or out of step shows in the bits.
#pragma once

#include "orchestrator/simulation/processes/user.hpp"

namespace fedring::simulation {

class SimulatedUser final : public User {
 public:
  using User::User;

  void on(const roles::trainer::Train& train) override;
  void on(const roles::trainer::ApplyGradient& apply) override;
  void on(const roles::trainer::GiveRows& give) override;
  void on(const roles::trainer::Abandon& abandon) override;
  void begin_model(roles::Round round, const tensor::Buffer& live, std::size_t tensors) override;
  void note_arrival(std::size_t entry) override;

 private:
  [[nodiscard]] bool is_wanted() const { return rounds_.is_wanted(work_.value().ticket); }
  [[nodiscard]] std::uint64_t bits_of_tensor(const tensor::Buffer& model, std::size_t entry) const;
  [[nodiscard]] bool evaluates() const { return env_.job.aggregator.best || env_.job.rounds == 0; }
  void fetch_early();
  void begin_next();
  void begin_round();
  void look_up(Callback next);
  void next_batch();
  void begin_batch();
  void begin_backward(Duration time_left);
  void finish_batch();
  [[nodiscard]] roles::trainer::GradientReady gradient(roles::Buckets filled) const;
  void push_gradient();
  void step(const Symbol& gradient);
  void commit();

  std::optional<roles::trainer::Train> work_;
  std::uint64_t batches_left_ = 0;
  bool awaits_gradient_ = false;
  Callback after_lookup_;
  roles::Report report_;
  Symbol weights_;
  roles::Round ahead_;  // The round that the loop has begun early.
  // The bits of each tensor: as the early forward pass has used it, and as it has arrived for
  // `arriving_round_`.
  using TensorBits = std::array<std::optional<std::uint64_t>, SlicedModel::tensors>;
  TensorBits used_;
  TensorBits arrived_;
  roles::Round arriving_round_;
  tensor::Buffer arriving_;
  std::uint64_t steps_ = 0;  // The ring's steps in this round.
};

}  // namespace fedring::simulation
