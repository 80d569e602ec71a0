#include "trainer/api/run.hpp"

#include "job/trainer_index.hpp"
#include "trainer/api/replica.hpp"

namespace fedring {
namespace {

/// A process group of one rank is an ordinary trainer, which needs no ring and may share one. But no ring can
/// reduce the gradients of a model that FSDP manages, so under such a ring the group remains.
void dissolve_if_possible(Model& model, const trainer::Setup& setup) {
  const bool is_sharded =
      std::ranges::any_of(model.tensors, [](const Tensor& each) { return each.shard.has_value(); });
  if (!is_sharded || (!setup.ring_syncs_gradients() && !setup.job.steps)) {
    model.process_group.reset();
    for (Tensor& tensor : model.tensors) tensor.shard.reset();
  } else if (setup.id.index != 0) {
    throw InputError(
        "a ring cannot sync the gradients of a sharded model; shard it over all of the realm's trainers");
  }
}

/// The aggregator answers any trainer of a realm alike, and a rank may not know its index yet.
trainer::Setup setup_for_asking(JoinOptions options) {
  if (!job::find_trainer_index(options.index)) options.index = "0";
  return trainer::resolve(options);
}

}  // namespace

std::string params(const JoinOptions& options) {
  return trainer::ScriptConfig(setup_for_asking(options), options.while_waiting).params();
}

std::uint64_t total_rounds(const JoinOptions& options) {
  return trainer::ScriptConfig(setup_for_asking(options), options.while_waiting).rounds();
}

std::uint64_t Round::number() const { return replica_->round().number().value; }

bool Round::count_batch(std::uint64_t samples, const BatchOptions& options) {
  replica_->note_progress();
  return replica_->sync().count_batch(samples, options);
}

bool Round::end_step() { return replica_->sync().end_step(); }

bool Round::syncs_after_step() const { return replica_->sync().syncs_after_step(); }

bool Round::begin_backward(std::uint64_t samples, const BatchOptions& options) {
  return replica_->sync().begin_backward(samples, options);
}

void Round::gradient_ready(std::size_t tensor) { replica_->sync().gradient_ready(tensor); }

StepTotals Round::last_step() const { return replica_->sync().last_step(); }

void Round::take_gradient_back() { replica_->sync().take_gradient_back(); }

void Round::discard_batches(const std::string& cause) { replica_->sync().discard_batches(cause); }

void Round::add_row_gradients(std::size_t embedding, std::span<const std::int64_t> keys,
                              std::span<const float> gradients) {
  replica_->embeddings().add_gradients(embedding, keys, gradients);
}

bool Round::runs_ahead() const { return replica_->awaits_tensors() && replica_->round().runs_ahead(); }

void Round::await_tensor(std::size_t tensor) { replica_->sync().await_tensor(tensor); }

Memory Round::global_weights(std::size_t tensor) const { return replica_->sync().global_weights(tensor); }

void Round::note_progress() { replica_->note_progress(); }

void Round::report(const std::string& name, double value) {
  replica_->round().report().add_metric(name, value);
}

void Round::report(const std::string& name, double value, std::uint64_t seen) {
  replica_->round().report().add_metric(name, value, seen);
}

std::optional<std::map<std::string, double>> Round::last_eval() const { return replica_->last_eval(); }
void Round::warn(const std::string& text) { replica_->round().report().warn(text); }

bool Round::wanted() const { return replica_->round().is_wanted(); }

Run::Rounds& Run::Rounds::operator++() {
  over_ = !round_.replica_->next_round();
  return *this;
}

Run::Run(std::unique_ptr<trainer::Replica> replica) : replica_(std::move(replica)) {}
Run::Run(Run&&) noexcept = default;
Run& Run::operator=(Run&&) noexcept = default;

Run::~Run() {
  if (replica_ && replica_->inherited()) std::ignore = replica_.release();
}

Run::Rounds Run::rounds() { return Rounds(Round(*replica_)); }

bool Run::has_global_model() const { return static_cast<bool>(replica_->round().number()); }

const std::string& Run::realm() const { return replica_->setup().id.realm; }

std::uint32_t Run::index() const { return replica_->setup().id.index; }

std::string Run::params() const { return replica_->config().params(); }
std::string Run::training() const { return replica_->config().training(); }
std::uint64_t Run::total_rounds() const { return replica_->config().rounds(); }
std::string Run::state_folder() const {
  return uplink::state_folder(replica_->setup().out, replica_->setup().id);
}
Totals Run::sum(const Summands& own) { return replica_->sum(own); }
void Run::finish() { replica_->round().report().finish(); }

bool Run::syncs_gradients() const { return replica_->syncs_gradients(); }

bool Run::pushes_gradients() const { return replica_->setup().job.steps.has_value(); }

std::optional<std::uint64_t> Run::streaming_steps() const {
  const std::optional<job::Streaming>& streaming = replica_->setup().job.streaming;
  return streaming ? std::optional(streaming->steps) : std::nullopt;
}

bool Run::awaits_tensors() const { return replica_->awaits_tensors(); }

double Run::proximal_mu() { return replica_->proximal_mu(); }

std::span<Tensor> Run::tensors() { return replica_->tensors(); }

void Run::look_up(std::size_t embedding, std::span<const std::int64_t> keys, std::span<float> rows) {
  replica_->look_up(embedding, keys, rows);
}

void Run::use_stream(void* stream) { replica_->use_stream(stream); }

void Run::warn(const std::string& text) { replica_->round().report().warn(text); }

void Run::leave(const std::string& cause) {
  if (!replica_->inherited()) replica_->leave(cause);
}

Run join(Model model, const JoinOptions& options) {
  const bool is_alone = model.process_group && model.process_group->size == 1;
  trainer::Setup setup = trainer::resolve(options, is_alone ? std::nullopt : model.process_group);
  if (is_alone) dissolve_if_possible(model, setup);
  return Run(std::make_unique<trainer::Replica>(std::move(model), std::move(setup), options.while_waiting));
}

}  // namespace fedring
