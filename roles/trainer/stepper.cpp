#include "roles/trainer/stepper.hpp"

#include <cassert>
#include <iterator>
#include <utility>

namespace fedring::roles::trainer {

double fraction_of(const TrainerId& trainer, const Tally& samples) {
  const auto own = samples.find(trainer);
  if (own == samples.end()) return 0;
  double total = 0;
  for (const auto& [each, count] : samples) total += static_cast<double>(count);
  return static_cast<double>(own->second) / total;
}

bool is_largest(const TrainerId& trainer, const Tally& samples) {
  const auto largest = std::ranges::max_element(samples, {}, &Tally::value_type::second);
  return largest != samples.end() && largest->first == trainer;
}

void Stepper::take(const GradientReady& gradient) {
  if (!gradient.finite) drop();
  gradient_ = gradient;
  all_finite_ = all_finite_ && gradient.finite;
}

void Stepper::drop() {
  gradient_.reset();
  reduced_.clear();
  dropped_since_sent_ = true;
}

void Stepper::interrupt(bool has_rows) {
  if (has_rows || filling() || has_unreduced()) reduced_.clear();
}

void Stepper::fill_in(MemberState& member) {
  sent_ = gradient_;
  dropped_since_sent_ = false;
  member.applied = applied_;
  member.attempted = attempted_;
  if (!gradient_) return;
  member.gradient = {gradient_->finite ? gradient_->weight : 0,
                     gradient_->samples,
                     gradient_->complete,
                     gradient_->filled,
                     reduced_,
                     totals_.weight};
}

bool Stepper::has_new_buckets() const {
  return gradient_ && (dropped_since_sent_ || !sent_ || sent_->filled != gradient_->filled);
}

ReduceBuckets Stepper::reduce(const View& view, Rank rank, std::span<const MemberState> members,
                              const NextOperation& operation) {
  assert(operation.kind == NextOperation::Kind::reduce_buckets);
  assert(members.size() == view.members.size());
  Tally weights;
  Tally new_samples;
  StepSums totals{weight_of(members)};
  for (std::size_t each = 0; each < members.size(); ++each) {
    const std::optional<Gradient>& gradient = members[each].gradient;
    if (gradient) ++totals.members;
    if (!gradient || gradient->weight == 0) continue;
    weights[view.members[each].id] = gradient->weight;
    if (gradient->samples > 0) new_samples[view.members[each].id] = gradient->samples;
    totals.samples += gradient->samples;
  }
  if (operation.afresh) {
    sum_.reset();
    reduced_.clear();
  }
  if (operation.afresh && sent_) {
    attempted_ = {applied_.count + 1, view.number};
    attempted_samples_ = new_samples;
    totals_ = totals;
  }
  const double weight = fraction_of(view.members[rank.value].id, weights);
  return {weight > 0 ? sent_.value().gradient : nullptr, weight, operation.buckets, sum_};
}

void Stepper::on_reduced(const NextOperation& operation, const GradientId& sum) {
  sum_ = sum;
  if (!sent_ || dropped_since_sent_) return;
  const Buckets before = std::exchange(reduced_, {});
  std::ranges::merge(before, operation.buckets, std::back_inserter(reduced_));
}

GradientId Stepper::step() {
  drop();
  sent_.reset();
  applied_ = attempted_;
  for (const auto& [trainer, count] : attempted_samples_) applied_samples_[trainer] += count;
  return std::exchange(sum_, {});
}

}  // namespace fedring::roles::trainer
