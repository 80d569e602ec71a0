// Streaming DiLoCo (Douillard and others, 2025), on the user's thread. The program keeps its local weights,
// and each fragment is synced once in a round:
//
//   send   After a fixed step, the fragment's delta from the global model is committed. Training goes on.
//   mix    `delay` steps later, the trainer waits for the next global model if that is not here yet. The
//          fragment becomes mix * local + (1 - mix) * global.
//
// The last fragment is mixed in after the round's last step. So no fragment is in flight between two rounds,
// when the global model is evaluated and the local weights are saved. If the program's round has too few
// steps, the remaining fragments are synced as it ends.
//
// Between those steps, the batches go to another WeightSync, which may have the ring reduce their gradients.
#pragma once

#include "roles/trainer/local_weights.hpp"
#include "trainer/sync/weight_sync.hpp"

namespace fedring::trainer {

class StreamingSync final : public WeightSync {
 public:
  struct Options {
    job::Streaming streaming;
    bool steps_with_ring = false;
    bool steps_with_group = false;
    std::function<void()> reset_optimizer;  ///< It may be empty.
  };

  StreamingSync(LocalModel& local_model, ModelPort& port, CurrentRound& round,
                std::unique_ptr<WeightSync> batches, Options options);

  void begin_round(roles::ModelId model) override;
  void catch_up() override;
  void run_ahead() override { begin_steps(); }
  bool end_step() override;
  [[nodiscard]] bool syncs_after_step() const override;
  void end_training() override;
  OwnUpdate take_update() override;
  void end_round() override {}
  [[nodiscard]] bool may_run_ahead_of(const roles::trainer::Train& finished) override;
  [[nodiscard]] std::uint64_t steps() const override { return step_; }

  void with_global_weights(const std::function<void()>& use) override;
  SavedWeights save() override;
  void restore(std::span<const tensor::Buffer> parts) override;
  [[nodiscard]] Memory global_weights(std::size_t tensor) const override;

  bool begin_backward(std::uint64_t samples, const BatchOptions& options) override {
    return batches_->begin_backward(samples, options);
  }
  void gradient_ready(std::size_t tensor) override { batches_->gradient_ready(tensor); }
  bool count_batch(std::uint64_t samples, const BatchOptions& options) override {
    return batches_->count_batch(samples, options);
  }
  [[nodiscard]] StepTotals last_step() const override { return batches_->last_step(); }
  void take_gradient_back() override { batches_->take_gradient_back(); }

 private:
  [[nodiscard]] std::uint64_t next_sync() const;
  void sync_until(std::uint64_t step);
  void send();
  void mix();
  void begin_steps();
  void count_samples();
  void start_from_global();

  ModelPort& port_;
  std::unique_ptr<WeightSync> batches_;
  Options options_;
  const tensor::Layout& live_ = local_model().formats.model.live;
  update::Fragment all_ = update::Fragment::whole(live_);

  roles::ModelId global_;
  roles::trainer::LocalWeights local_{options_.streaming.fragments};
  tensor::Buffer local_copy_;  // Between two rounds.
  std::uint64_t step_ = 0;
  std::uint64_t fragment_ = 0;  // The next to be mixed in, or 0 if the round has no more.
  bool is_sent_ = false;
  std::uint64_t counted_ = 0;  // The round's samples that `local_` has.
  NonFinite non_finite_;       // Of the fragment in flight.
  NonFinite non_finite_in_round_;
  bool was_short_ = false;  // The last round had too few steps.
  int rounds_out_of_step_ = 0;
};

}  // namespace fedring::trainer
