#include "trainer/replica.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <utility>

#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;

constexpr std::size_t most_metrics = 256;
constexpr std::size_t longest_metric_name = 128;

void set_metric(roles::Metrics& metrics, const std::string& name, double value) {
  if (name.size() > longest_metric_name || (metrics.size() == most_metrics && !metrics.contains(name))) {
    throw InputError(fmt::format("metric {} is past the limit of {} metrics with names of {} bytes",
                                 quote(name), most_metrics, longest_metric_name));
  }
  metrics[name] = value;
  if (!std::isfinite(value)) metrics.erase(name);
}

void add_samples(roles::Measurement& measurement, std::uint64_t samples) {
  if (samples > roles::most_samples - measurement.samples) {
    throw InputError(
        fmt::format("{} more samples pass the limit of {} in a round", samples, roles::most_samples));
  }
  measurement.samples += samples;
}

}  // namespace

Replica::Replica(Model model, Setup setup, std::function<void()> while_waiting)
    : setup_(std::move(setup)),
      syncs_gradients_(setup_.syncs_gradients()),
      packer_(std::exchange(model.tensors, {}), syncs_gradients_, pool_),
      model_(std::move(model)),
      while_waiting_(std::move(while_waiting)) {
  if (static_cast<bool>(model_.save_optimizer) != static_cast<bool>(model_.load_optimizer)) {
    throw InputError("a model has both save_optimizer and load_optimizer, or neither");
  }
}

roles::trainer::OptimizerState Replica::save_optimizer() {
  Buffer state;
  if (model_.save_optimizer && setup_.has_ring())
    model_.save_optimizer([&](std::size_t bytes) { return (state = pool_.take(bytes)).bytes(); });
  return {{.hash = optimizer_hash_.emplace(tensor::hash(state.bytes())), .bytes = state.size()}, state};
}

void Replica::keep_waiting() {
  try {
    if (while_waiting_) while_waiting_();
  } catch (...) {
    leave("it was interrupted");
    throw;
  }
}

bool Replica::next_round() {
  if (!started_) {
    session_.start(
        setup_, {packer_.description(), packer_.formats(), packer_.pack_weights(), save_optimizer()}, pool_);
    started_ = true;
  }
  do {
    if (const auto finished = std::exchange(work_, std::nullopt)) commit(*finished);
    work_ = session_.mailbox().await_round([this] { keep_waiting(); });
    if (!work_) return false;
    begin(*work_);
  } while (work_->basis.closing);
  return true;
}

void Replica::begin(const roles::trainer::Train& work) {
  packer_.unpack_weights(std::any_cast<tensor::Weights>(work.model));
  const auto& [stamp, bytes, borrowed] = work.state;
  if ((syncs_gradients_ || borrowed) && model_.load_optimizer && stamp.bytes > 0 &&
      optimizer_hash_ != stamp.hash)
    model_.load_optimizer(std::any_cast<Buffer>(bytes).bytes());
  optimizer_hash_.reset();

  report_ = {};
  if (!model_.evaluate || work.basis.round == roles::Round{1}) return;
  const Evaluation evaluation = model_.evaluate();
  note_progress();
  add_samples(report_.evaluation, evaluation.samples);
  for (const auto& [name, value] : evaluation.metrics) set_metric(report_.evaluation.metrics, name, value);
}

void Replica::commit(const roles::trainer::Train& work) {
  const auto start = std::any_cast<tensor::Weights>(work.model);
  // A mistake shows early, and this pass over a large frozen model would cost more than the rest of a round.
  if (std::has_single_bit(++rounds_trained_)) packer_.require_unchanged(start.frozen);

  roles::trainer::Trained trained{.ticket = work.ticket, .report = report_};
  if (report_.training.samples > 0) {
    const Packer::Change change = packer_.change_since(start.live);
    if (const auto spoilt = change.spoilt_parameter ? change.spoilt_parameter : change.spoilt_buffer) {
      log::warning("{}: tensor {} has gained NaN or Inf", setup_.id.text(), quote(*spoilt));
      trained.report.finite = false;
    }
    if (!change.spoilt_parameter) trained.change = change.data;
    if (change.spoilt_parameter && model_.reset_optimizer) model_.reset_optimizer();
    if (syncs_gradients_) trained.report.parameters_hash = packer_.hash_of_parameters(change);
  }
  trained.state = save_optimizer();
  session_.send(std::move(trained));
}

bool Replica::count_batch(std::uint64_t samples, const BatchOptions& options) {
  note_progress();
  if (!wanted()) return false;
  if (!options.again) add_samples(report_.training, samples);
  if (!syncs_gradients_) return samples > 0;

  const roles::trainer::Ticket ticket = work_.value().ticket;
  const Buffer gradient = packer_.pack_gradient();
  const bool usable = samples == 0 || options.share_overflow || packer_.is_finite(gradient);
  session_.send(roles::trainer::GradientReady{ticket, samples, usable, gradient, options.again});
  const roles::Payload mean = session_.mailbox().await_gradient(ticket, [this] { keep_waiting(); });
  if (mean.has_value()) packer_.unpack_gradient(std::any_cast<Buffer>(mean));
  return mean.has_value();
}

void Replica::report(const std::string& name, double value) {
  set_metric(report_.training.metrics, name, value);
}

bool Replica::wanted() { return work_ && session_.mailbox().wanted(work_->ticket); }

}  // namespace fedring::trainer
