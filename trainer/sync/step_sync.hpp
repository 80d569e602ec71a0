// Makes each round one step. `Push` sends the step's gradient as the backward pass makes it, and `Pull` may
// let the next round run ahead, so that its forward pass begins on the weights that have arrived.
#pragma once

#include "trainer/sync/pull.hpp"
#include "trainer/sync/push.hpp"
#include "trainer/sync/weight_sync.hpp"

namespace fedring::trainer {

/// Whether the program's rounds may run ahead, as `Round::runs_ahead` describes.
bool awaits_tensors(const job::Job& job, const Model& model);

class StepSync final : public WeightSync {
 public:
  /// Throws InputError if the model has no gradient to push.
  StepSync(LocalModel& local_model, ModelPort& port, CurrentRound& round, Embeddings& embeddings,
           const job::Job& job, const Model& model);

  void begin_round(roles::ModelId model) override;
  void catch_up() override;
  void end_training() override;
  OwnUpdate take_update() override;
  void end_round() override;
  [[nodiscard]] bool may_run_ahead_of(const roles::trainer::Train& finished) override;

  [[nodiscard]] Memory global_weights(std::size_t tensor) const override;
  void await_tensor(std::size_t tensor) override;
  bool begin_backward(std::uint64_t samples, const BatchOptions& options) override;
  void gradient_ready(std::size_t tensor) override;
  bool count_batch(std::uint64_t samples, const BatchOptions& options) override;
  void discard_batches(const std::string& cause) override { round().report().discard(cause); }

 private:
  Embeddings& embeddings_;
  const job::Job& job_;
  const Model& model_;
  Push push_;
  std::optional<Pull> pull_;  // Set if the uplink sends by priority.
  std::optional<Backward> backward_;
  bool on_wrong_weights_ = false;  // The round ran ahead on weights that turned out not to be its model.
};

}  // namespace fedring::trainer
