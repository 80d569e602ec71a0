// One member's steps in one round of a ring that reduces gradients.
//
// A gradient is reduced a few buckets at a time, while the user's thread still fills the others. All buckets
// of a step come from one *attempt*, with one set of contributors. If those change, the next attempt starts
// afresh. Nobody takes a step before everybody holds its mean, so a member that misses that word has the mean
// all the same, and the mean is the user's to overwrite.
#pragma once

#include <map>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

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
  /// A new view ends the attempt, unless it is over and has no row gradients, whose owners may have changed.
  void interrupt(bool has_rows);

  /// Fills in this part of an answer to a roll call. The verdict will rest on it.
  void answer(MemberState& member);
  /// Whether there is more to come from the user's thread.
  [[nodiscard]] bool filling() const { return gradient_ && !gradient_->complete; }
  /// Whether it has filled buckets since it last answered.
  [[nodiscard]] bool has_news() const;
  [[nodiscard]] bool has_unreduced() const { return gradient_ && gradient_->filled != reduced_; }

  Allreduce reduce(const View& view, Rank rank, std::span<const MemberState> members,
                   const NextOperation& operation);
  void on_reduced(const NextOperation& operation, const Payload& sum);
  /// Gives the mean.
  Payload step();

  [[nodiscard]] const Step& applied() const { return applied_; }
  /// Of its last attempt.
  [[nodiscard]] const StepSums& totals() const { return totals_; }
  /// Over all the steps that it took.
  [[nodiscard]] const Tally& samples() const { return applied_samples_; }
  [[nodiscard]] bool all_finite() const { return all_finite_; }

 private:
  std::optional<GradientReady> gradient_;
  std::optional<GradientReady> told_;
  bool dropped_since_told_ = false;
  bool all_finite_ = true;

  Step attempted_;
  Tally attempted_samples_;
  StepSums totals_;
  Buckets reduced_;
  Payload sum_;

  Step applied_;
  Tally applied_samples_;
};

}  // namespace fedring::roles::trainer
