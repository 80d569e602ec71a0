#include "trainer/sync/step_sync.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::trainer {

bool awaits_tensors(const job::Job& job, const Model& model) {
  return roles::trainer::overlaps_downloads(job) && model.awaits_tensors && model.embeddings.empty();
}

StepSync::StepSync(LocalModel& local_model, ModelPort& port, CurrentRound& round, Embeddings& embeddings,
                   const job::Job& job, const Model& model)
    : WeightSync(local_model, port, round),
      embeddings_(embeddings),
      job_(job),
      model_(model),
      push_(local_model, port, round.session()) {
  if (roles::trainer::overlaps_downloads(job)) pull_.emplace(local_model, port, round.session());
}

void StepSync::begin_round(roles::ModelId model) {
  push_.begin_round(*model);
  WeightSync::begin_round(std::move(model));
  WeightSync::end_round();
}

void StepSync::catch_up() {
  if (!round().runs_ahead()) return;
  if (!round().catch_up()) return pull_.value().abandon();
  const roles::ModelId model = std::exchange(round().work().model, nullptr);
  push_.begin_round(*model);
  on_wrong_weights_ = !pull_.value().finish(*model);
}

void StepSync::end_training() {
  catch_up();
  if (pull_) pull_->share_order();
  // An unfinished backward pass has overwritten the gradient whose samples were counted.
  if (std::exchange(backward_, std::nullopt)) round().report().set_samples(0);
}

OwnUpdate StepSync::take_update() {
  const auto [values, non_finite] = push_.finish();
  return {{.values = values, .rows = embeddings_.gradient()}, non_finite};
}

void StepSync::end_round() {
  push_.drop();
  on_wrong_weights_ = false;
}

bool StepSync::may_run_ahead_of(const roles::trainer::Train& finished) {
  const roles::trainer::ProgramNeeds program{.has_tables = !model_.embeddings.empty(),
                                             .evaluates = static_cast<bool>(model_.evaluate)};
  return awaits_tensors(job_, model_) && roles::trainer::may_run_ahead(job_, finished, program) &&
         round().session().mailbox().wanted(finished.ticket);
}

Memory StepSync::global_weights(std::size_t /*tensor*/) const {
  throw InputError(
      "the uplink syncs gradients, so the model's own tensors hold the global weights all through a round");
}

void StepSync::await_tensor(std::size_t tensor) {
  if (!pull_) return;
  pull_->note_order(tensor);
  if (round().runs_ahead() && !pull_->fetch(round().number(), tensor, round().pause())) catch_up();
}

bool StepSync::begin_backward(std::uint64_t samples, const BatchOptions& options) {
  catch_up();
  if (samples == 0 || samples > roles::most_samples || !round().is_wanted() || on_wrong_weights_)
    return false;
  const RoundReport& report = round().report();
  if (!options.accumulated && options.again != (report.samples() > 0)) return false;
  const Backward backward = Backward::of(samples, options);
  push_.begin(round().work(), report.samples_with(backward.samples));
  backward_ = backward;
  return true;
}

void StepSync::gradient_ready(std::size_t tensor) {
  if (backward_) push_.add(tensor);
}

bool StepSync::count_batch(std::uint64_t samples, const BatchOptions& options) {
  catch_up();
  if (!round().is_wanted()) return false;
  RoundReport& report = round().report();
  if (on_wrong_weights_) {
    report.note_withdrawal();
    return false;
  }
  if (!options.again && !options.accumulated && samples > 0 && report.samples() > 0) {
    throw InputError(
        fmt::format("round {} has had its batch; the uplink syncs gradients, so a round is one step",
                    round().number().value));
  }
  const Backward backward = Backward::of(samples, options);
  const std::uint64_t counted = report.samples_with(backward.samples);
  if ((backward_ != backward || push_.outdated()) && !begin_backward(samples, options)) return false;
  push_.finish_gradients();
  backward_.reset();
  report.set_samples(counted);
  return false;
}

}  // namespace fedring::trainer
