#include "trainer/sync/gradient_sync.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::trainer {

void GradientSync::begin_round(roles::ModelId model) {
  WeightSync::begin_round(std::move(model));
  drift_.begin_round();
}

OwnUpdate GradientSync::take_update() {
  OwnUpdate own = WeightSync::take_update();
  own.fingerprints = drift_.finish();
  return own;
}

bool GradientSync::begin_backward(std::uint64_t samples, const BatchOptions& options) {
  withdraw_gradient();
  const Backward backward = Backward::of(samples, options);
  if (backward.weight == 0 || backward.weight > roles::most_samples || !round().is_wanted()) return false;
  if (local_model().formats.gradient_buckets.size() < 2) return false;
  gradients_.begin(options.in_place);
  backward_ = backward;
  return true;
}

void GradientSync::gradient_ready(std::size_t tensor) {
  if (backward_ && gradients_.add(tensor)) round().session().send(filled());
}

void GradientSync::withdraw_gradient() {
  if (std::exchange(backward_, std::nullopt) && round().is_handed_over())
    round().session().send(roles::trainer::GradientWithdrawn{round().work().ticket});
}

roles::trainer::GradientReady GradientSync::filled(const Embeddings::Shared& rows) {
  const auto gradient = std::make_shared<update::Gradient>(gradients_.filled());
  gradient->rows = rows;
  return {.ticket = round().work().ticket,
          .weight = backward_.value().weight,
          .samples = backward_.value().samples,
          .gradient = gradient,
          .filled = gradients_.filled_buckets(),
          .complete = false};
}

Embeddings::Shared GradientSync::take_row_gradients(const BatchOptions& options) {
  Embeddings::Shared rows = embeddings_.gradient();
  embeddings_.clear();
  rows_stepped_ = rows_stepped_ && options.again;
  if (rows && count_rows(*rows) > 0 && std::exchange(rows_stepped_, true)) {
    throw InputError(
        "a batch's rows have made their step, and a second backward pass has reached them; sum the losses, "
        "or make all passes but the last under no_sync");
  }
  return rows;
}

bool GradientSync::count_batch(std::uint64_t samples, const BatchOptions& options) {
  if (!round().is_wanted()) return false;
  WeightSync::count_batch(samples, options);
  if (options.weight > roles::most_samples)
    throw InputError(fmt::format("a batch's weight is past the limit of {}", roles::most_samples));
  const Backward backward = Backward::of(samples, options);
  if (backward_ != backward || gradients_.outdated()) {
    withdraw_gradient();
    backward_ = backward;
    gradients_.begin(options.in_place);
  }
  const bool is_finite = gradients_.finish() || options.share_overflow;
  const Embeddings::Shared rows = take_row_gradients(options);
  roles::trainer::GradientReady whole = filled(rows);
  whole.complete = true;
  whole.finite =
      backward.weight == 0 || (is_finite && (!rows || table::all_finite(local_model().schema.forms, *rows)));
  backward_.reset();

  const Mailbox::Answer answer = round().ask(std::move(whole));
  const auto* step = std::get_if<roles::trainer::ApplyGradient>(&answer);
  if (step == nullptr || !step->gradient) return false;
  last_step_ = {step->totals.weight, step->totals.samples, step->totals.members};
  drift_.note_step(step->totals.members);
  gradients_.unpack(step->gradient->buckets, options.as_views);
  return true;
}

// In a ring of one, the mean is the gradient's own buffer, which the program may have written to since.
void GradientSync::take_gradient_back() {
  if (last_step_.members < 2) return WeightSync::take_gradient_back();
  gradients_.take_back();
  drift_.note_accumulation();
}

}  // namespace fedring::trainer
