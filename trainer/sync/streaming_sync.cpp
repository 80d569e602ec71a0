#include "trainer/sync/streaming_sync.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/hash.hpp"

namespace fedring::trainer {

using roles::trainer::Train;
using tensor::Buffer;
using update::Fragment;

namespace {

Buffer buffer_of(std::span<const std::uint64_t> words) {
  return Buffer::copy_of({reinterpret_cast<const char*>(words.data()), words.size_bytes()});
}

}  // namespace

StreamingSync::StreamingSync(LocalModel& local_model, ModelPort& port, CurrentRound& round,
                             std::unique_ptr<WeightSync> batches, Options options)
    : WeightSync(local_model, port, round),
      port_(port),
      batches_(std::move(batches)),
      options_(std::move(options)) {}

void StreamingSync::begin_round(roles::ModelId model) {
  const Train& work = round().work();
  global_ = std::move(model);
  local_copy_ = {};
  // A member that takes fewer steps ends with other local weights, which costs its whole ring theirs.
  rounds_out_of_step_ =
      std::exchange(was_short_, false) && work.drops_local_weights ? rounds_out_of_step_ + 1 : 0;
  if (rounds_out_of_step_ > 1) {
    throw InputError(
        fmt::format("the job streams and the ring syncs gradients, so each member must take a round's {} "
                    "steps; this trainer "
                    "keeps taking fewer, which throws its ring's local weights away; give it data, and loop "
                    "over rnd.batches",
                    options_.streaming.steps));
  }
  if (!local_.suit(work)) {
    port_.write(all_, global_->live);
    local_.reset(work.base_version.model_hash);
  }
  begin_steps();
  if (work.base_version.closing || !work.base_version.begins_round()) fragment_ = 0;
}

void StreamingSync::begin_steps() {
  step_ = counted_ = 0;
  fragment_ = 1;
  is_sent_ = false;
  non_finite_in_round_ = {};
}

// The members of a ring that steps together need each other from the first step, joiners included. And if the
// job ends early, nothing would undo what a round that never counts has done to local tensors.
bool StreamingSync::may_run_ahead_of(const Train& finished) {
  if (options_.steps_with_ring ||
      std::ranges::any_of(local_model().tensors.description(), &job::TensorSpec::local))
    return false;
  return !finished.base_version.closing && finished.base_version.ends_round();
}

void StreamingSync::catch_up() {
  if (is_sent_ || !round().runs_ahead()) return;
  if (round().catch_up()) {
    global_ = std::move(round().work().model);
  } else {
    local_.give_up();
    fragment_ = 0;
  }
}

std::uint64_t StreamingSync::next_sync() const {
  if (fragment_ == 0) return UINT64_MAX;
  return is_sent_ ? options_.streaming.mixed_after(fragment_) : options_.streaming.sent_after(fragment_);
}

bool StreamingSync::syncs_after_step() const { return next_sync() <= step_ + 1; }

bool StreamingSync::end_step() {
  sync_until(++step_);
  return step_ < options_.streaming.steps && round().is_wanted();
}

void StreamingSync::end_training() {
  batches_->end_training();
  const std::uint64_t steps = options_.streaming.steps;
  // A loop that breaks after its last batch has taken that step without ending it.
  was_short_ = fragment_ != 0 && step_ + 1 < steps && round().is_wanted();
  if (was_short_ && round().report().samples() > 0) {
    round().report().warn(
        fmt::format("its round has fewer than the {} steps of the job's streaming, so it waits for "
                    "the link as the round ends; loop over rnd.batches, or in C++ call end_step",
                    steps));
  }
  if (step_ > steps) {
    round().report().warn(
        fmt::format("its round has more than the {} steps of the job's streaming, and no fragment "
                    "is synced during the others; loop over rnd.batches, or raise streaming.steps",
                    steps));
  }
  sync_until(steps);
  count_samples();
}

void StreamingSync::sync_until(std::uint64_t step) {
  local_copy_ = {};
  while (next_sync() <= step) {
    catch_up();
    if (fragment_ != 0) is_sent_ ? mix() : send();
  }
}

void StreamingSync::count_samples() {
  const std::uint64_t samples = round().report().samples();
  local_.add_samples(samples - std::exchange(counted_, samples));
}

void StreamingSync::send() {
  count_samples();
  const Buffer values = local_model().take_copy();
  // Members that have stepped together have equal deltas, which their ring then need not reduce.
  const bool is_in_step = options_.steps_with_ring || options_.steps_with_group;
  const bool is_compared = is_in_step && !local_model().tensors.is_sharded();
  tensor::Digest parameters;
  non_finite_ = {};
  for (const update::FragmentRange& range : local_model().formats.ranges_of(fragment_)) {
    const Fragment part = Fragment::range(live_, range.offset, range.bytes);
    const Buffer delta = values.slice(range.offset, range.bytes);
    non_finite_.add(port_.read_change(part, global_->live.slice(range.offset, range.bytes), delta));
    for (const Fragment::Piece& piece : part.pieces()) {
      if (is_compared && part.entry_of(piece).spec.kind == Kind::parameter)
        parameters.add(range.offset + piece.at, delta.bytes().subspan(piece.at, piece.bytes));
    }
  }
  non_finite_in_round_.add(non_finite_);

  roles::trainer::Trained trained{round().work().ticket, {.training = {local_.take_samples(fragment_)}}};
  trained.report.finite = !non_finite_.parameter && !non_finite_.buffer;
  if (is_in_step) trained.report.delta_hash = parameters.value();
  if (!non_finite_.parameter) trained.update = std::make_shared<update::Update>(update::Update{values});
  trained.trains_on = true;
  round().session().send(std::move(trained));
  if (!options_.steps_with_ring) round().go_on();
  is_sent_ = true;
}

// If nothing was aggregated, the fragment keeps its delta for the next round.
void StreamingSync::mix() {
  if (options_.steps_with_ring) round().go_on();
  const std::uint64_t fragment = std::exchange(fragment_, 0);
  is_sent_ = false;
  if (!round().catch_up()) return local_.give_up();

  const roles::BaseVersion& next = round().work().base_version;
  global_ = std::move(round().work().model);
  fragment_ = next.fragment;
  local_.note_mixed(next.model_hash);
  if (non_finite_.parameter && options_.reset_optimizer) options_.reset_optimizer();
  const roles::LastFragment outcome = round().work().last_fragment;
  if (non_finite_.parameter || outcome == roles::LastFragment::outlier) return start_from_global();
  if (outcome == roles::LastFragment::unchanged && !non_finite_.buffer) return;
  for (const update::FragmentRange& range : local_model().formats.ranges_of(fragment)) {
    port_.mix(Fragment::range(live_, range.offset, range.bytes),
              global_->live.slice(range.offset, range.bytes), options_.streaming.mix);
  }
}

// NaN or a wild step in one fragment has spread to the other fragments.
void StreamingSync::start_from_global() {
  count_samples();
  port_.write(all_, global_->live);
  local_.reset(round().work().base_version.model_hash);
}

OwnUpdate StreamingSync::take_update() { return {.non_finite = non_finite_in_round_}; }

// The parts are the weights, what `local_` saves, and the fingerprint.
SavedWeights StreamingSync::save() {
  const std::vector<std::uint64_t> words = local_.save();
  std::uint64_t fingerprint = 0;
  if (global_) {
    local_copy_ = local_model().take_copy();
    port_.read(all_, local_copy_);
  }
  if (global_ && options_.steps_with_ring)
    fingerprint = port_.fingerprint(Fragment::of_kind(live_, Kind::parameter)) + words.front();
  return {{local_copy_, buffer_of(words), buffer_of({&fingerprint, 1})}, fingerprint};
}

void StreamingSync::restore(std::span<const Buffer> parts) {
  local_.give_up();
  if (parts.size() < 2 || parts[0].size() != live_.bytes()) return;
  std::vector<std::uint64_t> words(parts[1].size() / sizeof(std::uint64_t));
  std::memcpy(words.data(), parts[1].bytes().data(), std::span(words).size_bytes());
  local_.load(words);
  port_.write(all_, parts[0]);
}

void StreamingSync::with_global_weights(const std::function<void()>& use) {
  if (round().is_handed_over() && round().work().base_version.closing) return use();
  if (local_copy_.empty()) {
    local_copy_ = local_model().take_copy();
    port_.read(all_, local_copy_);
  }
  port_.write(all_, global_->live);
  use();
  port_.write(all_, local_copy_);
}

Memory StreamingSync::global_weights(std::size_t /*tensor*/) const {
  throw InputError("the job streams, so its global weights change during a round");
}

}  // namespace fedring::trainer
