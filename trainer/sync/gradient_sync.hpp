// Has the ring reduce the gradient of each batch, so that its members step together. A model with tables on
// the ring is trained this way too, since rows move at each step.
#pragma once

#include "trainer/sync/drift.hpp"
#include "trainer/sync/gradients.hpp"
#include "trainer/sync/weight_sync.hpp"

namespace fedring::trainer {

class GradientSync final : public WeightSync {
 public:
  /// Throws InputError if the model has no gradient to reduce.
  GradientSync(LocalModel& local_model, ModelPort& port, CurrentRound& round, Embeddings& embeddings)
      : WeightSync(local_model, port, round),
        embeddings_(embeddings),
        gradients_(local_model),
        drift_(port, local_model.formats.model.live) {}

  void begin_round(roles::ModelId model) override;
  void end_training() override { withdraw_gradient(); }
  OwnUpdate take_update() override;
  [[nodiscard]] std::uint64_t steps() const override { return drift_.steps(); }

  bool begin_backward(std::uint64_t samples, const BatchOptions& options) override;
  void gradient_ready(std::size_t tensor) override;
  bool count_batch(std::uint64_t samples, const BatchOptions& options) override;
  [[nodiscard]] StepTotals last_step() const override { return last_step_; }
  void take_gradient_back() override;

 private:
  void withdraw_gradient();
  Embeddings::Shared take_row_gradients(const BatchOptions& options);
  /// The buckets that have been filled so far.
  roles::trainer::GradientReady filled(const Embeddings::Shared& rows = {});

  Embeddings& embeddings_;
  Gradients gradients_;
  DriftCheck drift_;
  std::optional<Backward> backward_;
  bool rows_stepped_ = false;  // The last batch's rows have made their step.
  StepTotals last_step_;
};

}  // namespace fedring::trainer
