// One member's steps in one round of a ring that reduces gradients.
//
// A gradient is reduced a few buckets at a time, while the user's thread still fills the other buckets. All
// buckets of a step come from one *attempt*, with one set of contributors. If the contributors change, the
// next attempt starts afresh.
//
// Nobody takes a step before everybody holds the step's mean. So a member that misses the decision to step
// has the mean all the same. Nobody need keep a copy for that member, and the user may overwrite the mean.
#pragma once

#include <map>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

/// A count of samples, or a weight, for each trainer.
using Tally = std::map<TrainerId, std::uint64_t>;

/// The trainer's part of the samples, or 0.
double fraction_of(const TrainerId& trainer, const Tally& samples);

/// Whether the trainer is the first of those with the most samples.
bool is_largest(const TrainerId& trainer, const Tally& samples);

class Stepper {
 public:
  void take(const GradientReady& gradient);
  /// Forgets the gradient, and what has been reduced of it.
  void drop();
  /// A new view ends the attempt. An attempt that is complete survives, unless it has row gradients, whose
  /// owners may have changed.
  void interrupt(bool has_rows);

  /// Fills in the steps' part of the state that this member sends. The next operation will rest on that
  /// state.
  void fill_in(MemberState& member);
  /// Whether there is more to come from the user's thread.
  [[nodiscard]] bool filling() const { return gradient_ && !gradient_->complete; }
  /// Whether more buckets have been filled since the member last sent its state.
  [[nodiscard]] bool has_new_buckets() const;
  [[nodiscard]] bool has_unreduced() const { return gradient_ && gradient_->filled != reduced_; }

  ReduceBuckets reduce(const View& view, Rank rank, std::span<const MemberState> members,
                       const NextOperation& operation);
  void on_reduced(const NextOperation& operation, const GradientId& sum);
  /// Takes the step, and returns the mean gradient.
  GradientId step();

  [[nodiscard]] const Step& applied() const { return applied_; }
  /// Of the last attempt.
  [[nodiscard]] const StepSums& totals() const { return totals_; }
  /// Over all the steps that this member took.
  [[nodiscard]] const Tally& samples() const { return applied_samples_; }
  [[nodiscard]] bool all_finite() const { return all_finite_; }

 private:
  std::optional<GradientReady> gradient_;
  std::optional<GradientReady> sent_;  // The gradient as of the last state that this member sent.
  bool dropped_since_sent_ = false;
  bool all_finite_ = true;

  Step attempted_;
  Tally attempted_samples_;
  StepSums totals_;
  Buckets reduced_;
  GradientId sum_;

  Step applied_;
  Tally applied_samples_;
};

}  // namespace fedring::roles::trainer
