#include "trainer/api/replica.hpp"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "job/text.hpp"
#include "roles/secure/encoding.hpp"
#include "table/folders.hpp"
#include "tensor/hash.hpp"
#include "trainer/embedding/saved_tables.hpp"
#include "trainer/sync/gradient_sync.hpp"
#include "trainer/sync/step_sync.hpp"
#include "trainer/sync/streaming_sync.hpp"

namespace fedring::trainer {
namespace {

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

/// Whether the model has float parameters, and the update is 0 for all of them.
bool moves_nothing(const tensor::Layout& live, const tensor::Buffer& values) {
  bool has_parameters = false;
  for (const auto& [dtype, kind, offset, bytes] : live.sections()) {
    if (kind != Kind::parameter) continue;
    has_parameters = true;
    if (values.slice(offset, bytes).text().find_first_not_of('\0') != std::string_view::npos) return false;
  }
  return has_parameters;
}

std::uint64_t hash_of_parameters(const tensor::Layout& live, const tensor::Buffer& values) {
  tensor::Digest digest;
  for (const auto& [dtype, kind, offset, bytes] : live.sections()) {
    if (kind == Kind::parameter) digest.add(offset, values.bytes().subspan(offset, bytes));
  }
  return digest.value();
}

std::string fingerprint_of(const roles::Evaluation& evaluation) {
  std::string text = std::to_string(evaluation.samples);
  for (const auto& [name, value] : evaluation.metrics) text += fmt::format(" {} {}", name, value);
  for (const auto& [name, counts] : evaluation.pooled)
    text += fmt::format(" {} {}", name, tensor::hash(std::as_bytes(std::span(counts.gaps))) + counts.total());
  return std::to_string(tensor::hash(std::as_bytes(std::span(text))));
}

}  // namespace

Replica::Replica(Model model, Setup setup, std::function<void()> while_waiting)
    : setup_(std::move(setup)),
      config_(setup_, while_waiting),
      local_model_(LocalModel::of(model, setup_)),
      gpu_(gpu_for(local_model_, setup_)),
      model_(std::move(model)),
      group_(model_.process_group ? std::make_unique<Group>(*model_.process_group, setup_, local_model_)
                                  : nullptr),
      round_(session_, group_.get(), setup_.id, std::move(while_waiting)) {
  const std::filesystem::path folder =
      table::site_folder(setup_.out, setup_.has_ring() ? setup_.id.realm : setup_.id.text());
  require_sites_of_imports(setup_.out, setup_.job);
  const table::Imports fitting(table::imports_folder(folder), local_model_.schema,
                               true);  // Refuses any others.
  if (!local_model_.schema.has_local()) return;
  local_tables_.emplace(folder, local_model_.schema);
  describe_site(folder, setup_.job, local_model_.tensors.description());
}

std::unique_ptr<WeightSync> Replica::make_sync() {
  const std::optional<job::Streaming>& streaming = setup_.job.streaming;
  if (!streaming) return make_sync_of_batches();
  return std::make_unique<StreamingSync>(
      local_model_, port_, round_, make_sync_of_batches(),
      StreamingSync::Options{*streaming, steps_with_ring(), group_ && group_->identity().syncs_gradients,
                             model_.reset_optimizer});
}

std::unique_ptr<WeightSync> Replica::make_sync_of_batches() {
  if (setup_.job.steps)
    return std::make_unique<StepSync>(local_model_, port_, round_, embeddings_, setup_.job, model_);
  if (steps_with_ring()) return std::make_unique<GradientSync>(local_model_, port_, round_, embeddings_);
  return std::make_unique<WeightSync>(local_model_, port_, round_);
}

bool Replica::awaits_tensors() const { return trainer::awaits_tensors(setup_.job, model_); }

std::optional<job::ConfigFiles> Replica::config_to_send() {
  const std::size_t bytes = job::bytes_of(model_.config);
  if (bytes > job::most_bytes_of_config) {
    round_.report().warn(
        fmt::format("its model's configuration has {}, and at most {} are sent, so the job cannot be "
                    "exported with --format hf",
                    byte_size(bytes), byte_size(job::most_bytes_of_config)));
  }
  return bytes > 0 && bytes <= job::most_bytes_of_config ? std::optional(model_.config) : std::nullopt;
}

void Replica::start() {
  if (setup_.job.init && setup_.job.privacy.site_dp &&
      std::ranges::any_of(local_model_.tensors.description(), &job::TensorSpec::local))
    round_.report().warn(
        "model.init does not reach its local tensors, which under site_dp include the buffers; load those in "
        "the script");
  ProgramState::Copy first = state_.copy({.fresh = true}, sync_->save().parts);
  auto weights = std::make_shared<const update::Update>(update::Update{local_model_.take_copy()});
  port_.read(update::Fragment::whole(local_model_.formats.model.live), weights->values);
  InitialState initial{.tensors = local_model_.tensors.description(),
                       .weights = std::move(weights),
                       .frozen = frozen_,
                       .frozen_digest = frozen_.measure(),
                       .optimizer = std::move(first.shared),
                       .program = std::move(first.parts),
                       .columns = columns_of(model_, setup_.job),
                       .config = config_to_send(),
                       .gpu = gpu_,
                       .group = group_.get()};
  // This is also where the ranks wait for each other, so the job hears of none before all are ready.
  if (group_)
    initial.unfinished_save =
        group_->unfinished_save(uplink::StateKeeper::saved_rounds(setup_.out, setup_.id));
  const std::string address =
      session_.start(setup_, local_model_, local_tables_ ? &*local_tables_ : nullptr, std::move(initial));
  started_ = true;
  if (!group_) return;
  if (const std::string first_rank = group_->broadcast(address); !first_rank.empty())
    session_.connect_ranks(job::parse_address(first_rank));
}

bool Replica::next_round() {
  if (!started_) start();
  do {
    sync_->end_training();
    bool runs_ahead = false;
    if (const auto finished = round_.end()) {
      runs_ahead = may_run_ahead_of(*finished);
      commit(*finished, runs_ahead);
    }
    round_.report().clear();
    embeddings_.clear();
    sums_.begin_round();
    if (runs_ahead) {
      round_.run_ahead();
      sync_->run_ahead();
      if (roles::trainer::begins_with_evaluation(setup_.job, round_.number())) evaluate();
      return true;
    }
    const bool is_first = !round_.number();
    is_over_ = !round_.await_next();
    if (is_over_) return false;
    begin(round_.work(), is_first);
    // A streaming trainer that comes in the middle of a round sits that round out.
  } while (round_.work().base_version.closing || !round_.work().base_version.begins_round());
  return true;
}

// The ranks of a process group begin each round together, and any one of them may have finished the job.
bool Replica::may_run_ahead_of(const roles::trainer::Train& finished) {
  if (!sync_->may_run_ahead_of(finished) || finished.base_version.round.value >= config_.rounds())
    return false;
  const bool finishes = round_.report().finishes();
  return (!group_ || group_->have_same(finishes ? "finishes" : "")) && !finishes;
}

// The state comes first, since a program's state may alias its weights.
void Replica::begin(roles::trainer::Train& work, bool is_first) {
  take_config(work.base_version.run);
  state_.load(work, steps_with_ring());
  if (work.saved) sync_->restore(ProgramState::weights_in(work.saved->parts));
  work.saved.reset();
  work.state.bytes.reset();
  if (is_first) constants_.compare_with(*work.model, frozen_.accept(work.model->frozen));
  sync_->begin_round(std::move(work.model));
  embeddings_.drop_copies();
  if (work.base_version.closing)
    embeddings_.copy_all([this](Embeddings::Shared request) { return ask(std::move(request)); });

  if (!work.base_version.begins_round()) return;
  if (work.base_version.closing || roles::trainer::begins_with_evaluation(setup_.job, round_.number()))
    evaluate();
}

void Replica::take_config(roles::RunId run) {
  const auto config = session_.mailbox().await_config(run, round_.pause());
  if (!config || std::exchange(taken_config_, config) == config) return;
  config_.take(*config);
  for (const std::string& text : config_.differences_from(*config)) round_.report().warn(text);
}

// Ranks whose results have always been the very same have gathered them, or share their test data. Their
// samples are then counted once.
void Replica::evaluate() {
  RoundReport& report = round_.report();
  if (model_.evaluate) {
    sync_->with_global_weights([&] { report.set_evaluation(model_.evaluate()); });
    if (const auto fault = setup_.job.privacy.threshold
                               ? roles::secure::fault_in_masked(report.evaluation().pooled)
                               : std::nullopt)
      throw InputError("the evaluation does not go with secure aggregation: " + *fault);
    frozen_.undo_rounding();
    note_progress();
  }
  if (!group_ || !ranks_evaluate_alike_) return;
  ranks_evaluate_alike_ = group_->have_same(fingerprint_of(report.evaluation()));
  if (ranks_evaluate_alike_ && group_->rank() > 0) report.drop_evaluation();
}

Totals Replica::sum(const Summands& own) {
  if (inherited()) throw InputError("a forked process cannot make a sum");
  if (!started_) return sums_.sum_before_loop(own);
  if (is_over_)
    throw InputError("the job is over; make a sum before the loop over the rounds, or in a round");
  if (sync_->steps() > 0) {
    throw InputError(fmt::format(
        "{} may be waiting for this trainer's next step; make the sum before the round's first batch",
        setup_.job.streaming ? "the job streams, and other sites"
                             : "the ring syncs gradients, and its other members"));
  }
  sync_->catch_up();
  return sums_.sum_in_round(own);
}

const roles::LastEval& Replica::last_eval() {
  sync_->catch_up();
  return round_.last_eval();
}

double Replica::proximal_mu() {
  knows_mu_ = true;
  return setup_.job.training.proximal_mu.value_or(0);
}

void Replica::commit(const roles::trainer::Train& work, bool runs_ahead) {
  if (!work.base_version.ends_round()) return session_.send(roles::trainer::Trained{work.ticket});
  RoundReport& report = round_.report();
  if (!knows_mu_ && report.samples() > 0 && setup_.job.training.proximal_mu > 0) {
    throw InputError(fmt::format(
        "{}: training.fedprox is set, and this program has not asked the run for its proximal_mu; "
        "add the term to its gradients, or in PyTorch pass join the optimizer",
        setup_.job.file.string()));
  }
  frozen_.undo_rounding();
  // Only in rounds 1, 2, 4, 8 and so on. A mistake shows early, and a pass over a large frozen model would
  // cost more than the rest of a round.
  if (std::has_single_bit(++rounds_trained_)) frozen_.require_unchanged();

  if (rounds_trained_ == 1 && !work.base_version.closing) {
    for (const std::string& text : config_.unread()) report.warn(text);
  }
  const bool is_wanted = session_.mailbox().wanted(work.ticket);
  if (report.is_empty_without_cause() && is_wanted && !work.base_version.closing)
    report.warn("it has no samples, so it adds nothing to the model");
  // The steps of a process group move all ranks' weights, whichever ranks had the samples.
  const bool has_moved =
      report.samples() > 0 || (group_ && group_->identity().syncs_gradients && !work.base_version.closing);
  roles::trainer::Trained trained =
      has_moved ? take_update(is_wanted) : roles::trainer::Trained{.report = report.take(is_wanted)};
  trained.ticket = work.ticket;
  sync_->end_round();
  trained.trains_on = runs_ahead;
  const SavedWeights weights = work.base_version.closing ? SavedWeights{} : sync_->save();
  ProgramState::Copy state =
      state_.copy({.round = work.base_version.round, .steps = sync_->steps(), .weights = weights.fingerprint},
                  weights.parts);
  trained.state = std::move(state.shared);
  session_.commit(work.base_version, std::move(state.parts), std::move(trained));
}

roles::trainer::Trained Replica::take_update(bool is_wanted) {
  auto [update, non_finite, fingerprints] = sync_->take_update();
  RoundReport& report = round_.report();
  if (const auto warning = constants_.warning()) report.warn(*warning);
  const bool is_whole = !is_sharded() && !setup_.job.streaming;
  const bool sees_all = local_model_.schema.size() == 0 && is_whole;
  if (sees_all && report.samples() > 0 && moves_nothing(local_model_.formats.model.live, update.values)) {
    report.warn(
        "its round has samples and changes no parameter; the optimiser must update the tensors that join was "
        "given, and code that makes new arrays must assign them to rnd.weights");
  }
  roles::trainer::Trained trained{.report = report.take(is_wanted)};
  trained.report.fingerprints = std::move(fingerprints);
  if (const auto name = non_finite.parameter ? non_finite.parameter : non_finite.buffer) {
    log::warning("{}: tensor {} has gained NaN or Inf", setup_.id.text(), quote(*name));
    trained.report.finite = false;
  }
  if (update.rows && !table::all_finite(local_model_.schema.forms, *update.rows))
    trained.report.finite = false;
  if (group_ && group_->identity().syncs_gradients)
    trained.report.delta_hash =
        is_whole ? hash_of_parameters(local_model_.formats.model.live, update.values) : 0;
  if (!non_finite.parameter) trained.update = std::make_shared<update::Update>(std::move(update));
  if (non_finite.parameter && model_.reset_optimizer) model_.reset_optimizer();
  return trained;
}

void Replica::look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows) {
  if (inherited()) throw InputError("a forked process cannot look rows up");
  const Embeddings::Ask in_this_round = [this](Embeddings::Shared request) {
    return ask(std::move(request));
  };
  embeddings_.look_up(embedding, keys, rows, round_.is_handed_over() ? in_this_round : nullptr);
}

Embeddings::Shared Replica::ask(Embeddings::Shared request) {
  const Mailbox::Answer answer =
      round_.ask(roles::trainer::RowsWanted{round_.work().ticket, std::move(request)});
  const auto* given = std::get_if<roles::trainer::GiveRows>(&answer);
  return given != nullptr ? given->rows : nullptr;
}

}  // namespace fedring::trainer
