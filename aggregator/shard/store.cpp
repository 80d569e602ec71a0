#include "aggregator/shard/store.hpp"

#include <utility>

#include "aggregator/checkpoint/checkpoints.hpp"
#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/rules/choice.hpp"
#include "aggregator/rules/magnitudes.hpp"
#include "diagnostics/error.hpp"
#include "update/norm.hpp"
#include "update/update.hpp"

namespace fedring::aggregator {
namespace {

using roles::UploadId;
using tensor::Buffer;
using update::Slice;

/// This many bytes are aggregated before any of them are passed on.
constexpr std::uint64_t batch_bytes = std::uint64_t{2} << 20U;

}  // namespace

/// An Aggregate order that is being carried out.
struct Store::Aggregation {
  SliceAggregator aggregator;
  bool busy = false;
  std::vector<std::pair<std::shared_ptr<Upload>, double>> row_terms;  // Until their aggregation has begun.
  std::optional<std::uint64_t> rows_hash = 0;
};

// Where rounds are steps, no commit waits on disk, which would hold them up.
Store::Store(channels::Loop& loop, ShardId shard_id, Handlers handlers)
    : shard_id_(std::move(shard_id)),
      handlers_(std::move(handlers)),
      staging_(pool_, shard_id_.out, job_.steps ? UINT64_MAX : shard_id_.tier.role().staging_bytes),
      frozen_(loop, shard_id_.out),
      uploads_(job_, {[this](const UploadId& id) { return allocate(id); }, handlers_.report}),
      arithmetic_(loop),
      disk_(loop),
      merger_(loop) {}

void Store::obey(const roles::Order& order) {
  if (shard_layout_.has_value() == std::holds_alternative<roles::Prepare>(order))
    throw ProtocolError("expected exactly one order to prepare the tensors, before all other orders");
  std::visit([this](const auto& alternative) { on(alternative); }, order);
}

void Store::on(const roles::Prepare& prepare) {
  slicing_ =
      shard_layout_.emplace(job_, prepare.tensors, shard_id_.shard, shard_id_.tier.role().shards).slicing();
  if (table::Schema schema(prepare.tensors, job_.seed); schema.size() > 0)
    tables_.emplace(shard_id_, std::move(schema));
  handlers_.report(roles::ModelReady{.candidate = prepare.candidate});
}

void Store::supersede(roles::CandidateVersion candidate) {
  candidate_guard_.cancel();
  aggregation_.reset();
  state_pass_.reset();
  if (drafted_ == models_.next.candidate) drafting_.cancel();
  models_.next = {candidate};
}

void Store::on(const roles::Load& load) {
  supersede(load.candidate);
  for (const Slice& slice : slicing_.live()) models_.next.ready.push_back(&slice);
  if (load.parent_model) return load_parent_model(*load.parent_model);
  ShardState& next = models_.next.shard_state;
  if (load.initial_weights) {
    const Tensors& initial_weights = uploads_.find_or_add(*load.initial_weights, true)->tensors;
    next = {initial_weights.live.memory, initial_weights.frozen.file};
  } else {
    next = {versions_.take(slicing_.live_bytes()), frozen_.make_file()};
  }
  const auto made = std::make_shared<roles::ModelReady>(roles::ModelReady{.candidate = load.candidate});
  if (shard_id_.tier.is_root()) {
    shard_layout_.value().make_room_for_state(next, pool_);
  } else {
    made->update = std::make_shared<update::Update>(update::Update{next.live});
  }
  const auto read_and_measure = [this, load, made, next] {
    made->digests = read(load, next);
    made->magnitudes = magnitudes_of(slicing_, next);
  };
  disk_.offload(read_and_measure, candidate_guard_.wrap([this, made, file = next.frozen] {
    frozen_.replace(file, made->digests.frozen);
    handlers_.report(*made);
  }));
}

// The uplink has put the parent's frozen tensors into this shard's file.
void Store::load_parent_model(const update::Model& model) {
  models_.next.shard_state = {.live = model.live, .encoded_delta = model.encoded_delta};
  const auto made = std::make_shared<roles::ModelReady>(
      roles::ModelReady{.candidate = models_.next.candidate, .digests = {.frozen = model.frozen}});
  arithmetic_.offload(
      [this, made, next = models_.next.shard_state] { made->magnitudes = magnitudes_of(slicing_, next); },
      candidate_guard_.wrap([this, made] { handlers_.report(*made); }));
}

roles::Digests Store::read(const roles::Load& load, const ShardState& shard_state) {
  const ShardLayout& shard_layout = shard_layout_.value();
  if (load.checkpoint) {
    roles::Digests digests =
        shard_layout.read_checkpoint(checkpoint_files(shard_id_.out, *load.checkpoint), shard_state);
    return digests += {tables_ ? tables_->load(*load.checkpoint) : 0};
  }
  roles::Digests digests = shard_id_.tier.is_root() && job_.init ? read_init(job_, shard_layout, shard_state)
                                                                 : shard_layout.digest_model(shard_state);
  if (!shard_id_.tier.is_root()) return digests;
  shard_layout.start_state(shard_state);
  return digests +=
         {tables_ ? tables_->load({}) : hash_saved_rows({}, shard_id_.out, {})};  // No import is ignored.
}

// The optimiser's state is updated in place, so that a shard holds only one. A provisional order may be
// withdrawn, so it makes only the model, and leaves the state to a second pass. Steps get new buffers for the
// state instead, since the last state may still be on its way to a checkpoint.
void Store::on(const roles::Aggregate& aggregate) {
  if (job_.privacy.threshold && !aggregate.unmasking) return add_up_masked(aggregate);
  const Buffer masked_sum = aggregate.unmasking ? models_.next.shard_state.encoded_delta.encoded : Buffer{};
  if (aggregate.unmasking && (aggregate.candidate != models_.next.candidate || aggregation_))
    throw ProtocolError("expected the masked sum to be made before the order to unmask it");
  supersede(aggregate.candidate);
  const ShardState& before = models_.open.shard_state;
  ShardState& next = models_.next.shard_state = before;
  next.live = versions_.take(slicing_.live_bytes());
  if (job_.steps) shard_layout_.value().make_room_for_state(next, pool_);
  const roles::BaseVersion& base_version = uploads_.base_version();
  const bool is_compressed = job_.compression != job::Compression::none && shard_id_.tier.is_root();
  if (is_compressed || job_.streaming)
    next.encoded_delta = {is_compressed ? pool_.take(slicing_.download_bytes()) : Buffer{},
                          base_version.model_hash, base_version.fragment};

  const std::vector<Uploads::Shared> uploads = uploads_.take_terms(aggregate);
  if (uploads.empty()) return;
  const bool is_checkpointed =
      base_version.ends_round() && base_version.round.value % job_.checkpoint_every == 0;
  if (aggregate.provisional && is_checkpointed && shard_id_.tier.is_root() && !job_.steps)
    drafted_ = aggregate.candidate;
  AggregationPlan plan = plan_of(aggregate, uploads);
  if (shard_id_.tier.is_root()) plan.optimizer = optimizer_of(job_);
  if (aggregate.unmasking) plan.terms = {{{masked_sum}}};
  const bool defers_state =
      aggregate.provisional && !job_.steps && (!before.master.empty() || !before.moments.empty());
  if (defers_state)
    state_pass_ = std::make_shared<SliceAggregator>(
        before, ShardState{.master = before.master, .moments = before.moments}, plan);
  aggregation_ = std::make_shared<Aggregation>(Aggregation{
      {before, defers_state ? ShardState{.live = next.live, .encoded_delta = next.encoded_delta} : next,
       plan}});
  if (tables_) {
    aggregation_->rows_hash.reset();
    for (const roles::Aggregate::Term& term : aggregate.terms)
      aggregation_->row_terms.emplace_back(uploads_.find(term.upload), term.share);
    aggregate_rows_if_due();
  }
  aggregate_what_is_due();
}

void Store::add_up_masked(const roles::Aggregate& aggregate) {
  supersede(aggregate.candidate);
  ShardState& next = models_.next.shard_state;
  const roles::BaseVersion& base_version = uploads_.base_version();
  next.encoded_delta = {pool_.take(slicing_.encoded_bytes()), base_version.model_hash, base_version.fragment};
  const std::vector<Uploads::Shared> uploads = uploads_.take_terms(aggregate);
  if (uploads.empty()) return;
  aggregation_ = std::make_shared<Aggregation>(Aggregation{{{}, next, plan_of(aggregate, uploads)}});
  aggregate_what_is_due();
}

AggregationPlan Store::plan_of(const roles::Aggregate& order,
                               std::span<const Uploads::Shared> uploads) const {
  AggregationPlan plan{.rule = rule_for(order, shard_id_, shard_layout_.value()),
                       .step = order.count,
                       .integer_arrays = shard_layout_.value().layout().live.integer_arrays(),
                       .fragment = uploads_.base_version().fragment};
  for (const roles::Aggregate::Term& term : order.terms) {
    plan.terms.push_back({uploads[plan.terms.size()]->tensors.live,
                          term.stale ? std::optional(past_buffers_.at(term.stale)) : std::nullopt,
                          term.gives_arrays});
  }
  return plan;
}

void Store::aggregate_rows_if_due() {
  std::vector<Tables::Term> terms;
  for (const auto& [upload, weight] : aggregation_->row_terms) {
    if (upload->tensors.awaits_rows || !upload->finite || !upload->has_tensors) return;
    terms.push_back({upload->tensors.rows, weight});
  }
  if (std::exchange(aggregation_->row_terms, {}).empty()) return;
  const auto hash = std::make_shared<std::optional<std::uint64_t>>();
  arithmetic_.offload(
      [this, hash, terms] { *hash = tables_.value().aggregate(terms); }, candidate_guard_.wrap([this, hash] {
        if (!*hash)
          return handlers_.report(roles::ModelReady{.candidate = models_.next.candidate, .finite = false});
        aggregation_->rows_hash = *hash;
        aggregate_what_is_due();
      }));
}

void Store::aggregate_what_is_due() {
  if (const auto rows_hash = aggregation_->rows_hash;
      rows_hash && models_.next.ready.size() == slicing_.live().size()) {
    const std::shared_ptr<Aggregation> done = std::exchange(aggregation_, nullptr);
    roles::UpdateId mean;
    if (!shard_id_.tier.is_root())
      mean = std::make_shared<update::Update>(update::Update{models_.next.shard_state.live});
    return handlers_.report(roles::ModelReady{.candidate = models_.next.candidate,
                                              .digests = {*rows_hash + done->aggregator.hash()},
                                              .update = mean,
                                              .magnitudes = done->aggregator.magnitudes()});
  }
  if (aggregation_->busy) return;
  std::vector<const Slice*> batch;
  for (std::uint64_t bytes = 0; bytes < batch_bytes; bytes += batch.back()->bytes) {
    const std::optional<std::size_t> due = uploads_.take_due();
    if (!due) break;
    batch.push_back(&slicing_[*due]);
  }
  if (batch.empty()) return;
  aggregation_->busy = true;
  const auto aggregate = [aggregation = aggregation_, batch] {
    for (const Slice* slice : batch) aggregation->aggregator.aggregate(*slice);
  };
  arithmetic_.offload(aggregate, candidate_guard_.wrap([this, batch] {
    // Nothing of a batch that has overflowed is passed on. `busy` stays set, so no further batch is made.
    if (!aggregation_->aggregator.is_finite())
      return handlers_.report(roles::ModelReady{.candidate = models_.next.candidate, .finite = false});
    aggregation_->busy = false;
    models_.next.ready.insert(models_.next.ready.end(), batch.begin(), batch.end());
    if (drafted_ == models_.next.candidate) write_ahead(batch);
    aggregate_what_is_due();
    handlers_.aggregated(models_.next, batch);
  }));
}

std::shared_ptr<ModelDraft> Store::draft_after(roles::Round round) {
  const std::filesystem::path path =
      draft_files(shard_id_.out, round, shard_id_.coordinator, shard_id_.shard).model;
  if (!draft_ || draft_->path() != path)
    draft_ = std::make_shared<ModelDraft>(shard_layout_.value(), path, pool_);
  return draft_;
}

void Store::write_ahead(const std::vector<const Slice*>& batch) {
  const auto write = [draft = draft_after(uploads_.base_version().round),
                      live = models_.next.shard_state.live, batch] {
    for (const Slice* slice : batch) draft->write_ahead(live, *slice);
  };
  disk_.offload(drafting_.wrap(write), [] {});
}

void Store::on(const roles::BeginRound& order) {
  candidate_guard_.cancel();
  aggregation_.reset();
  const roles::Round last = uploads_.base_version().round;
  uploads_.begin_round(order);
  if (uploads_.is_under_way(last)) past_buffers_[last] = copy_buffers(slicing_, models_.open.shard_state);
  std::erase_if(past_buffers_, [this](const auto& entry) { return !uploads_.is_under_way(entry.first); });
  const bool is_new = models_.begin_round(order);
  if (job_.streaming && !is_new)
    models_.open.shard_state.encoded_delta = {.base = order.base_version.model_hash};
  if (const auto state_pass = std::exchange(state_pass_, nullptr); state_pass && is_new) {
    for (const Slice& slice : slicing_.live()) {
      if (slice.kind == Kind::parameter)
        arithmetic_.offload([state_pass, &slice] { state_pass->aggregate(slice); }, [] {});
    }
  }
  if (tables_)
    arithmetic_.offload([this, order, is_new] { tables_.value().begin_round(order.base_version, is_new); },
                        [] {});
}

// The optimiser's state may still be in its second pass. The changed rows are copied out first, as later
// steps overwrite them.
void Store::on(const roles::Write& write) {
  const auto written = std::make_shared<roles::Written>();
  const auto rows = std::make_shared<Tables::Increment>();
  const std::shared_ptr<ModelDraft> earlier = draft_;
  const std::shared_ptr<ModelDraft> draft = draft_after(write.finished);
  const bool is_drafted = draft == earlier && drafted_ == models_.open.candidate;
  draft_.reset();
  const auto save = [this, written, rows, draft, is_drafted, shard_state = models_.open.shard_state,
                     files =
                         draft_files(shard_id_.out, write.finished, shard_id_.coordinator, shard_id_.shard)] {
    const ShardLayout& shard_layout = shard_layout_.value();
    if (shard_layout.has_frozen() && !files.frozen.empty())
      shard_layout.write_frozen(files.frozen, *shard_state.frozen, pool_);
    for (const Slice& slice : is_drafted ? std::span<const Slice>() : slicing_.live())
      draft->write(shard_state.live, slice);
    draft->finish();
    written->state_hash = shard_layout.write_state(files.state, shard_state, pool_);
    if (tables_) tables_->save(std::move(*rows));
  };
  const channels::Callback report = alive_.wrap([this, written] { handlers_.report(*written); });
  if (!tables_ && (job_.steps || !shard_layout_.value().has_state())) return disk_.offload(save, report);
  if (!tables_) return after_state_pass([this, save, report] { disk_.offload(save, report); });
  arithmetic_.offload([this, rows, write] { *rows = tables_.value().take_increment(write.finished); },
                      alive_.wrap([this, write, save, report] {
                        disk_.offload(save, report);
                        merger_.offload([this, write] { tables_.value().compact(write.oldest_kept.value); },
                                        [] {});
                      }));
}

// A worker thread does its work in order.
void Store::after_state_pass(channels::Callback next) {
  arithmetic_.offload([] {}, alive_.wrap(std::move(next)));
}

Store::Tensors Store::allocate(const UploadId& id) {
  const bool is_commit = static_cast<bool>(id.serial);
  if (!is_commit) {
    return {{versions_.take(slicing_.live_bytes())},
            {.file = frozen_.make_file()},
            roles::Arrivals(slicing_.all().size())};
  }
  return {.live = staging_.make_room(slicing_.encoded_bytes()),
          .arrivals = roles::Arrivals::of_fragment(slicing_.live(), uploads_.base_version().fragment),
          .awaits_rows = tables_.has_value()};
}

// Only parameters must be finite. A buffer may be a mask, and aggregation lets no new NaN or Inf into a
// buffer.
std::optional<channels::SliceLink::Destination> Store::land(const UploadId& id, const Slice& slice,
                                                            bool is_encoded) {
  const Uploads::Shared upload = uploads_.find(id);
  if (!upload) return std::nullopt;
  if (slice.index >= upload->tensors.arrivals.size()) throw ProtocolError("a slice is not one of its upload");
  if (is_encoded != (id.serial && slice.codec != update::Codec::raw))
    throw ProtocolError("a slice is not encoded as the job says");
  if (upload->tensors.arrivals.has(slice.index)) return std::nullopt;
  const bool is_frozen = slice.kind == Kind::frozen;
  const StagedCommit& staged = is_frozen ? upload->tensors.frozen : upload->tensors.live;
  const std::uint64_t offset = is_frozen   ? slice.offset
                               : id.serial ? slice.local_encoded_offset
                                           : slice.local;
  const std::uint64_t bytes = is_encoded ? encoded_bytes_of(slice) : slice.bytes;
  const Buffer place =
      staged.file ? pool_.take(channels::chunk_bytes).slice(0, bytes) : staged.memory.slice(offset, bytes);
  const auto landed = [=, this, &slice, file = staged.file](const channels::Callback& next) {
    if (is_encoded && slice.is_compressed() && !is_well_formed(slice, place.bytes()))
      throw ProtocolError(update::malformed_slice);
    const bool is_masked = is_encoded && slice.codec == update::Codec::masked;
    if (!is_masked && !measure(upload->magnitudes, slice, place.bytes(), is_encoded)) upload->finite = false;
    if (roles::clips_at(shard_id_.tier) && slice.kind == Kind::parameter) {
      upload->squares[slice.offset] = is_encoded ? sum_of_decoded_squares(slice, place.bytes())
                                                 : update::sum_of_squares(slice.dtype, place.bytes());
    }
    const channels::Callback go_on = alive_.wrap([this, upload, &slice, next] {
      uploads_.arrive(*upload, slice.index);
      if (aggregation_) aggregate_what_is_due();
      next();
    });
    if (!file) return go_on();
    disk_.offload([file, offset, place] { file->write(offset, place.bytes()); }, go_on);
  };
  return {{place, landed}};
}

void Store::attach(const UploadId& id, const Tables::Attachment& rows) {
  const Uploads::Shared upload = uploads_.find(id);
  if (!upload || !upload->tensors.awaits_rows) return;
  const auto extent = std::make_shared<std::optional<tensor::Extent>>();
  const auto inspect = [this, rows, extent] {
    try {
      *extent = tables_.value().inspect(rows);
    } catch (const ProtocolError&) {
      extent->reset();
    }
  };
  arithmetic_.offload(inspect, alive_.wrap([this, upload, rows, extent] {
    if (!std::exchange(upload->tensors.awaits_rows, false)) return;
    upload->tensors.rows = rows;
    const auto [largest, is_finite] = extent->value_or(tensor::Extent{});
    upload->has_tensors = extent->has_value();
    upload->finite = upload->finite && is_finite;
    upload->magnitudes.rows = largest;
    if (uploads_.find(upload->id) == upload) uploads_.report_if_whole(*upload);
    if (aggregation_) aggregate_rows_if_due();
  }));
}

void Store::answer(const roles::Query& query, const Tables::Attachment& keys,
                   const tensor::Allowance& allowance,
                   std::function<void(const std::optional<Tables::Reply>&)> done) {
  if (shard_layout_ && !tables_) throw ProtocolError("it asks for rows, and the model has no tables");
  const auto reply = std::make_shared<std::optional<Tables::Reply>>(Tables::Reply{{query.serial, false}});
  const auto look = [this, query, keys, allowance, reply,
                     is_open =
                         uploads_.base_version().round && query.base_version == uploads_.base_version()] {
    if (!allowance.has_room_for(0)) return reply->reset();
    try {
      if (!is_open) return;
      Tables::Reply& made = reply->emplace(tables_.value().answer(query, keys));
      made.rows = allowance.charge(made.rows);
    } catch (const ProtocolError&) {
      reply->reset();
    }
  };
  arithmetic_.offload(look, alive_.wrap([reply, done = std::move(done)] { done(*reply); }));
}

}  // namespace fedring::aggregator
