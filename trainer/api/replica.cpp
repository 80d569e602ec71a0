#include "trainer/api/replica.hpp"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "job/text.hpp"
#include "table/folders.hpp"
#include "tensor/hash.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;

LocalModel local_model_for(Model& model, const Setup& setup) {
  UserTensors tensors(std::exchange(model.tensors, {}), describe(model.embeddings));
  if (const auto fault = job::fault_in(tensors.description(), setup.job, setup.id)) throw InputError(*fault);
  table::Schema schema(tensors.description(), setup.job.seed);
  Formats formats(tensors.specs(), setup.ring_settings());
  std::shared_ptr<tensor::Device> device =
      tensors.device() ? tensor::open_gpu(*tensors.device()) : tensor::open_host();
  std::unique_ptr<tensor::Engine> engine = device->engine();
  engine->use_stream(nullptr);
  return {std::move(tensors), std::move(formats), std::move(device), std::move(engine), std::move(schema)};
}

/// If the job asks for NCCL and the tensors are on the host, the trainer takes a GPU by its local rank.
std::shared_ptr<tensor::Device> gpu_for(const LocalModel& local_model, const Setup& setup) {
  if (local_model.tensors.device()) return local_model.device;
  if (setup.ring_settings().backend != job::Backend::nccl) return nullptr;
  try {
    return tensor::open_gpu(static_cast<int>(setup.on_host) % tensor::count_gpus());
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}: the ring's backend is nccl, and {}", setup.job.file.string(), error.what()));
  }
}

std::optional<job::Columns> columns_of(const Model& model, const job::Job& job) {
  if (model.columns.empty()) return std::nullopt;
  std::vector<std::uint64_t> hashes;
  for (const std::string& name : model.columns) {
    const std::string key = job::match_key(name);
    hashes.push_back(tensor::hash(std::as_bytes(std::span(key))));
  }
  const std::uint64_t in_order = tensor::hash(std::as_bytes(std::span(hashes)));
  std::ranges::sort(hashes);
  return {
      {in_order, tensor::hash(std::as_bytes(std::span(hashes))), job.data && !job.data->features.empty()}};
}

/// Fills the buffer pools. Allocating on a GPU and pinning host memory can take seconds, which would delay
/// the heartbeats if it happened later.
void preallocate(const LocalModel& local_model, bool syncs_gradients) {
  const Formats& formats = local_model.formats;
  const std::uint64_t live = formats.weights.live.bytes();
  std::vector<std::uint64_t> sizes(3, live);
  if (formats.delta.bytes() != live) sizes.insert(sizes.end(), 2, formats.delta.bytes());
  if (syncs_gradients) sizes.insert(sizes.end(), 2, formats.gradient.bytes());
  std::vector<Buffer> held{local_model.device->staging().take(live)};
  for (const std::uint64_t size : sizes) held.push_back(local_model.device->memory().take(size));
}

}  // namespace

Replica::Replica(Model model, Setup setup, std::function<void()> while_waiting)
    : setup_(std::move(setup)),
      local_model_(local_model_for(model, setup_)),
      gpu_(gpu_for(local_model_, setup_)),
      model_(std::move(model)),
      while_waiting_(std::move(while_waiting)) {
  if (setup_.ring_syncs_gradients() || local_model_.schema.on_ring()) gradients_.emplace(local_model_);
  if (local_model_.schema.has_local())
    local_tables_.emplace(
        table::site_folder(setup_.out, setup_.has_ring() ? setup_.id.realm : setup_.id.text()),
        local_model_.schema.forms);
  if (setup_.job.steps) {
    push_.emplace(local_model_, packer_, session_);
    if (roles::trainer::overlaps_downloads(setup_.job)) pull_.emplace(local_model_, session_);
  }
  if (local_model_.tensors.device()) preallocate(local_model_, gradients_.has_value());
}

void Replica::start() {
  ProgramState::Copy first = state_.copy({.fresh = true});
  session_.start(setup_, local_model_, local_tables_ ? &*local_tables_ : nullptr,
                 {local_model_.tensors.description(), packer_.pack(), std::move(first.shared),
                  std::move(first.parts), columns_of(model_, setup_.job), gpu_});
  started_ = true;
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
  if (!started_) start();
  do {
    catch_up();
    if (pull_) pull_->share_order();
    // An unfinished backward pass has overwritten the gradient whose samples were counted.
    if (push_ && backward_) report_.set_samples(0);
    withdraw_gradient();
    if (const auto finished = std::exchange(work_, std::nullopt)) {
      const bool runs_ahead = may_run_ahead_of(*finished);
      commit(*finished);  // If this throws, no round has begun early.
      ahead_ = runs_ahead;
    }
    report_.clear();
    embeddings_.clear();
    on_wrong_weights_ = withdrawn_ = discarded_ = false;
    if (ahead_) {
      pull_.value().begin(round_ = round_.next());
      return true;
    }
    work_ = session_.mailbox().await_round([this] { keep_waiting(); });
    if (!work_) return false;
    begin(*work_);
    work_->saved.reset();
  } while (work_->base_version.closing);
  return true;
}

bool Replica::may_run_ahead_of(const roles::trainer::Train& work) {
  const roles::trainer::ProgramNeeds program{.has_tables = local_model_.schema.size() > 0,
                                             .evaluates = static_cast<bool>(model_.evaluate)};
  return awaits_tensors() && roles::trainer::may_run_ahead(setup_.job, work, program) &&
         session_.mailbox().wanted(work.ticket);
}

// If the job has gone on to another round, `work_` stays empty, so `round_` is no longer wanted.
void Replica::catch_up() {
  if (!std::exchange(ahead_, false)) return;
  work_ = session_.mailbox().await_round([this] { keep_waiting(); }, round_);
  if (work_) on_wrong_weights_ = !pull_.value().finish(*work_);
}

void Replica::await_tensor(std::size_t tensor) {
  if (!pull_) return;
  pull_->note_order(tensor);
  if (ahead_ && !pull_->fetch(tensor, [this] { keep_waiting(); })) catch_up();
}

void Replica::begin(const roles::trainer::Train& work) {
  const auto model = std::any_cast<tensor::Weights>(work.model);
  state_.load(work, gradients_.has_value());  // First, since a program's state may alias its weights.
  round_ ? packer_.unpack(model) : constants_.unpack_first(model);
  round_ = work.base_version.round;
  if (gradients_) drift_.begin_round(model.live);
  embeddings_.drop_copies();
  if (work.base_version.closing)
    embeddings_.copy_all([this](Embeddings::Shared request) { return ask(std::move(request)); });

  if (!model_.evaluate) return;
  if (!work.base_version.closing && !roles::trainer::begins_with_evaluation(setup_.job, round_)) return;
  report_.set_evaluation(model_.evaluate());
  packer_.undo_rounding(model.frozen);
  note_progress();
}

double Replica::proximal_mu() {
  knows_mu_ = true;
  return setup_.job.training.proximal_mu.value_or(0);
}

void Replica::commit(const roles::trainer::Train& work) {
  if (!knows_mu_ && report_.samples() > 0 && setup_.job.training.proximal_mu > 0) {
    throw InputError(fmt::format(
        "{}: training.fedprox is set, and this program has not asked the run for its proximal_mu; "
        "add the term to its gradients, or in PyTorch pass join the optimizer",
        setup_.job.file.string()));
  }
  const auto start = std::any_cast<tensor::Weights>(work.model);
  packer_.undo_rounding(start.frozen);
  // Only in rounds 1, 2, 4, 8 and so on. A mistake shows early, and a pass over a large frozen model would
  // cost more than the rest of a round.
  if (std::has_single_bit(++rounds_trained_)) packer_.require_unchanged(start.frozen);

  const bool is_wanted = session_.mailbox().wanted(work.ticket);
  if (report_.samples() == 0 && is_wanted && !work.base_version.closing && !withdrawn_ && !discarded_)
    report_.warn("it has no samples, so it adds nothing to the model");
  roles::trainer::Trained trained = report_.samples() > 0
                                        ? take_delta(start, is_wanted)
                                        : roles::trainer::Trained{.report = report_.take(is_wanted)};
  trained.ticket = work.ticket;
  trained.report.withdrawn = withdrawn_;
  ProgramState::Copy state = state_.copy({work.base_version.round, drift_.steps()});
  trained.state = std::move(state.shared);
  session_.commit(work.base_version, std::move(state.parts), std::move(trained));
}

roles::trainer::Trained Replica::take_delta(const tensor::Weights& start, bool is_wanted) {
  const Packer::Delta delta =
      push_ ? push_->finish(start.live) : packer_.delta_since(start.live, gradients_.has_value());
  if (const auto warning = constants_.warning()) report_.warn(*warning);
  if (local_model_.schema.size() == 0 && packer_.moves_nothing(delta.data)) {
    report_.warn(
        "its round has samples and changes no parameter; the optimiser must update the tensors that join was "
        "given, and code that makes new arrays must assign them to rnd.weights");
  }
  roles::trainer::Trained trained{.report = report_.take(is_wanted)};
  if (const auto non_finite =
          delta.non_finite_parameter ? delta.non_finite_parameter : delta.non_finite_buffer) {
    log::warning("{}: tensor {} has gained NaN or Inf", setup_.id.text(), quote(*non_finite));
    trained.report.finite = false;
  }
  const Embeddings::Shared rows = push_ ? embeddings_.gradient() : nullptr;
  if (rows && !table::all_finite(local_model_.schema.forms, *rows)) trained.report.finite = false;
  if (!delta.non_finite_parameter) trained.delta = Filled{delta.data, {}, rows};
  if (delta.non_finite_parameter && model_.reset_optimizer) model_.reset_optimizer();
  if (gradients_) trained.report.fingerprints = drift_.finish(delta.parameters_hash);
  return trained;
}

bool Replica::begin_backward(std::uint64_t samples, const BatchOptions& options) {
  catch_up();
  if (!push_) withdraw_gradient();
  const std::uint64_t weight = push_ ? samples : Backward::of(samples, options).weight;
  if (weight == 0 || weight > roles::most_samples || !wanted()) return false;
  if (push_ && !on_wrong_weights_ && (options.accumulated || options.again == (report_.samples() > 0))) {
    push_->begin(work_.value(), report_.samples_with(options.again ? 0 : samples));
  } else if (gradients_ && local_model_.formats.gradient_buckets.size() > 1) {
    gradients_->begin(options.in_place);
  } else {
    return false;
  }
  backward_ = Backward::of(samples, options);
  return true;
}

void Replica::gradient_ready(std::size_t tensor) {
  if (!backward_) return;
  if (push_) return push_->add(tensor);
  if (gradients_.value().add(tensor)) send_gradient(false, true);
}

void Replica::withdraw_gradient() {
  if (std::exchange(backward_, std::nullopt) && work_ && gradients_)
    session_.send(roles::trainer::GradientWithdrawn{work_->ticket});
}

void Replica::send_gradient(bool complete, bool finite, const Embeddings::Shared& rows) {
  Gradients& gradients = gradients_.value();
  Filled filled = gradients.filled();
  filled.rows = rows;
  session_.send(roles::trainer::GradientReady{work_.value().ticket, backward_.value().weight,
                                              backward_.value().samples, finite, std::move(filled),
                                              gradients.filled_buckets(), complete});
}

bool Replica::is_under_way(std::uint64_t samples, const BatchOptions& options) const {
  return backward_ == Backward::of(samples, options) &&
         !(push_ ? push_->outdated() : gradients_.value().outdated());
}

bool Replica::count_batch(std::uint64_t samples, const BatchOptions& options) {
  note_progress();
  catch_up();
  if (!wanted()) return false;
  if (on_wrong_weights_) {
    withdrawn_ = true;
    return false;
  }
  if (push_ && !options.again && !options.accumulated && samples > 0 && report_.samples() > 0) {
    throw InputError(fmt::format(
        "round {} has had its batch; the uplink syncs gradients, so a round is one step", round_.value));
  }
  const std::uint64_t counted = report_.samples_with(options.again ? 0 : samples);
  if (push_ && (is_under_way(samples, options) || begin_backward(samples, options))) {
    push_->finish_gradients();
    backward_.reset();
  } else if (push_) {
    return false;
  }
  report_.set_samples(counted);
  return gradients_ ? reduce(samples, options) : samples > 0 && !push_;
}

bool Replica::reduce(std::uint64_t samples, const BatchOptions& options) {
  if (options.weight > roles::most_samples)
    throw InputError(fmt::format("a batch's weight is past the limit of {}", roles::most_samples));
  Gradients& gradients = gradients_.value();
  if (!is_under_way(samples, options)) {
    withdraw_gradient();
    backward_ = Backward::of(samples, options);
    gradients.begin(options.in_place);
  }
  const bool finite = gradients.finish() || options.share_overflow;
  const Embeddings::Shared rows = embeddings_.gradient();
  embeddings_.clear();
  const bool has_rows = rows && count_rows(*rows) > 0;
  rows_stepped_ = rows_stepped_ && options.again;
  if (has_rows && std::exchange(rows_stepped_, true)) {
    throw InputError(
        "a batch's rows have made their step, and a second backward pass has reached them; sum the losses, "
        "or make all passes but the last under no_sync");
  }
  send_gradient(true,
                (finite && (!rows || table::all_finite(local_model_.schema.forms, *rows))) ||
                    backward_.value().weight == 0,
                rows);
  backward_.reset();
  const roles::Payload answer =
      session_.mailbox().await_answer(work_.value().ticket, [this] { keep_waiting(); });
  const auto* step = std::any_cast<roles::trainer::ApplyGradient>(&answer);
  if (step == nullptr || !step->gradient.has_value()) return false;
  last_step_ = {step->totals.weight, step->totals.samples, step->totals.members};
  drift_.note_step(step->totals.members);
  gradients.unpack(std::any_cast<Buffer>(step->gradient), options.as_views);
  return true;
}

// In a ring of one, the mean is the gradient's own buffer, which the program may have written to since.
void Replica::take_gradient_back() {
  if (!gradients_ || last_step_.members < 2)
    throw InputError("a gradient can be taken back only after a step with other members of a ring");
  gradients_->take_back();
  drift_.note_accumulation();
}

void Replica::discard_batches(const std::string& cause) {
  if (!push_) throw InputError("batches can be discarded only where the uplink syncs gradients");
  report_.set_samples(0);
  report_.warn(cause);
  discarded_ = true;
}

void Replica::look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows) {
  if (inherited()) throw InputError("a forked process cannot look rows up");
  const Embeddings::Ask in_this_round = [this](Embeddings::Shared request) {
    return ask(std::move(request));
  };
  embeddings_.look_up(embedding, keys, rows, work_ ? in_this_round : nullptr);
}

Embeddings::Shared Replica::ask(Embeddings::Shared request) {
  const roles::trainer::Ticket ticket = work_.value().ticket;
  session_.send(roles::trainer::RowsWanted{ticket, std::move(request)});
  const roles::Payload rows = session_.mailbox().await_answer(ticket, [this] { keep_waiting(); });
  return rows.has_value() ? std::any_cast<Embeddings::Shared>(rows) : nullptr;
}

bool Replica::wanted() {
  return ahead_ ? session_.mailbox().expects(round_) : work_ && session_.mailbox().wanted(work_->ticket);
}

}  // namespace fedring::trainer
