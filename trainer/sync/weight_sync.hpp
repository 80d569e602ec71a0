// How a program's batches become its trainer's update. There are four ways, and each runs on the user's
// thread:
//
//   WeightSync     The program steps alone, and the update is what a round has done to the weights.
//   GradientSync   The same, except that the ring reduces the gradient of every step.
//   StepSync       A round is one step, the update is its gradient, and the aggregator makes the step.
//   StreamingSync  As one of the first two, except that each fragment of the model has an update of its own.
//
// The first is also the interface of the others. trainer/api/run.hpp describes the calls that a program
// makes.
#pragma once

#include "trainer/api/current_round.hpp"
#include "trainer/api/run.hpp"
#include "trainer/embedding/embeddings.hpp"
#include "trainer/model/model_port.hpp"

namespace fedring::trainer {

/// A trainer's own update, with what was found in it.
struct OwnUpdate {
  update::Update update;
  NonFinite non_finite;
  std::vector<roles::Fingerprint> fingerprints;
};

/// The local weights of a streaming trainer, as its site saves them.
struct SavedWeights {
  std::vector<tensor::Buffer> parts;
  std::uint64_t fingerprint = 0;  ///< As `StateStamp::weights`.
};

class WeightSync {
 public:
  /// All arguments must outlive this object.
  WeightSync(LocalModel& local_model, ModelPort& port, CurrentRound& round)
      : local_model_(local_model), port_(port), round_(round) {}
  WeightSync(WeightSync&&) = delete;
  virtual ~WeightSync() = default;

  /// Writes the round's model to the user's tensors, and keeps what the round's update will need of it.
  virtual void begin_round(roles::ModelId model);
  /// In place of `begin_round`, for a round that runs ahead.
  virtual void run_ahead() {}
  /// If the round runs ahead, waits until the protocol hands it over, and writes the rest of its model.
  virtual void catch_up() {}
  /// The body of the program's loop has ended.
  virtual void end_training() {}
  /// The round must have samples.
  virtual OwnUpdate take_update();
  /// Frees what `begin_round` has kept.
  virtual void end_round() { base_.reset(); }
  /// Whether the round after `finished` may run ahead.
  [[nodiscard]] virtual bool may_run_ahead_of(const roles::trainer::Train& /*finished*/) { return false; }
  /// How many steps this trainer has made in this round, if others may have waited for them.
  [[nodiscard]] virtual std::uint64_t steps() const { return 0; }

  /// The user's tensors hold the round's global model during the call of `use`.
  virtual void with_global_weights(const std::function<void()>& use) { use(); }
  /// Call these two between rounds.
  virtual SavedWeights save() { return {}; }
  virtual void restore(std::span<const tensor::Buffer> /*parts*/) {}

  virtual bool end_step() { return round_.is_wanted(); }
  [[nodiscard]] virtual bool syncs_after_step() const { return false; }
  [[nodiscard]] virtual Memory global_weights(std::size_t tensor) const;
  virtual void await_tensor(std::size_t /*tensor*/) {}
  virtual bool begin_backward(std::uint64_t /*samples*/, const BatchOptions& /*options*/) { return false; }
  virtual void gradient_ready(std::size_t /*tensor*/) {}
  virtual bool count_batch(std::uint64_t samples, const BatchOptions& options);
  [[nodiscard]] virtual StepTotals last_step() const { return {}; }
  virtual void take_gradient_back();
  virtual void discard_batches(const std::string& cause);

 protected:
  /// A backward pass that is under way.
  struct Backward {
    std::uint64_t weight = 0;
    std::uint64_t samples = 0;  // The samples that were not counted before.

    static Backward of(std::uint64_t samples, const BatchOptions& options) {
      return {options.weight.value_or(samples), options.again ? 0 : samples};
    }
    bool operator==(const Backward&) const = default;
  };

  [[nodiscard]] LocalModel& local_model() const { return local_model_; }
  [[nodiscard]] CurrentRound& round() const { return round_; }

 private:
  LocalModel& local_model_;
  ModelPort& port_;
  CurrentRound& round_;
  update::Fragment all_ = update::Fragment::whole(local_model_.formats.model.live);
  roles::ModelId base_;
};

}  // namespace fedring::trainer
