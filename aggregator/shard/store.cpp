#include "aggregator/shard/store.hpp"

#include <deque>
#include <utility>

#include "aggregator/checkpoint/checkpoints.hpp"
#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/rules/magnitudes.hpp"
#include "diagnostics/error.hpp"

namespace fedring::aggregator {
namespace {

using roles::UploadId;
using tensor::Buffer;
using tensor::Slice;

/// This many bytes are aggregated before any of them are passed on.
constexpr std::uint64_t batch_bytes = std::uint64_t{2} << 20U;

}  // namespace

/// An Aggregate order that is being carried out.
struct Store::Aggregation {
  SliceAggregator aggregator;
  std::vector<std::uint32_t> missing;  // For each slice, how many of the terms have yet to send it.
  std::deque<const Slice*> due;
  bool busy = false;
  std::vector<std::pair<std::shared_ptr<Upload>, double>> row_terms;  // Until their aggregation has begun.
  std::optional<std::uint64_t> rows_hash = 0;
};

// Where rounds are steps, no commit waits on disk, which would hold them up.
Store::Store(channels::Loop& loop, ShardId shard_id, Handlers handlers)
    : shard_id_(std::move(shard_id)),
      handlers_(std::move(handlers)),
      staging_(pool_, shard_id_.out, job_.steps ? UINT64_MAX : shard_id_.tier.role().staging_bytes),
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

void Store::on(const roles::Load& load) {
  candidate_guard_.cancel();
  aggregation_.reset();
  models_.next = {load.candidate};
  for (const Slice& slice : slicing_.live()) models_.next.ready.push_back(&slice);
  if (const auto* parent_model = std::any_cast<tensor::Weights>(&load.parent_model)) {
    models_.next.shard_state = {.live = parent_model->live,
                                .frozen = parent_model->frozen.data,
                                .encoded_delta = parent_model->encoded_delta};
    const auto made = std::make_shared<roles::ModelReady>(
        roles::ModelReady{.candidate = load.candidate, .digests = {.frozen = parent_model->frozen.hash}});
    return arithmetic_.offload(
        [this, made, shard_state = models_.next.shard_state] {
          made->magnitudes = magnitudes_of(slicing_, shard_state);
        },
        candidate_guard_.wrap([this, made] { handlers_.report(*made); }));
  }
  if (load.initial_weights) {
    const Tensors& initial_weights = uploads_.find_or_add(*load.initial_weights, true)->tensors;
    models_.next.shard_state = {initial_weights.live.memory, initial_weights.frozen};
  } else {
    models_.next.shard_state = {pool_.take(slicing_.live_bytes()), pool_.take(slicing_.frozen_bytes())};
  }
  if (!shard_id_.tier.is_root()) {
    return handlers_.report(roles::ModelReady{
        .candidate = load.candidate,
        .tensors = tensor::Weights{models_.next.shard_state.live, {models_.next.shard_state.frozen}}});
  }
  shard_layout_.value().make_room_for_state(models_.next.shard_state, pool_);
  const auto made = std::make_shared<roles::ModelReady>(roles::ModelReady{.candidate = load.candidate});
  const auto read_and_measure = [this, load, made, shard_state = models_.next.shard_state] {
    made->digests = read(load, shard_state);
    made->magnitudes = magnitudes_of(slicing_, shard_state);
  };
  disk_.offload(read_and_measure, candidate_guard_.wrap([this, made] { handlers_.report(*made); }));
}

roles::Digests Store::read(const roles::Load& load, const ShardState& shard_state) {
  const ShardLayout& shard_layout = shard_layout_.value();
  if (load.checkpoint) {
    roles::Digests digests =
        shard_layout.read_checkpoint(checkpoint_files(shard_id_.out, *load.checkpoint), shard_state);
    return digests += {tables_ ? tables_->load(*load.checkpoint) : 0};
  }
  const roles::Digests digests = load.initial_weights ? shard_layout.digest_model(shard_state)
                                                      : read_init(job_, shard_layout, shard_state);
  shard_layout.start_state(shard_state);
  return digests;
}

// A step may be aggregated again, and its model may still be on its way to a checkpoint, so a step gets new
// buffers for the optimiser's state. Neither happens to any other round, whose state is updated in place.
void Store::on(const roles::Aggregate& aggregate) {
  candidate_guard_.cancel();
  aggregation_.reset();
  models_.next = {aggregate.candidate, models_.open.shard_state};
  models_.next.shard_state.live = pool_.take(slicing_.live_bytes());
  if (job_.steps) shard_layout_.value().make_room_for_state(models_.next.shard_state, pool_);
  if (job_.compression != job::Compression::none && shard_id_.tier.is_root())
    models_.next.shard_state.encoded_delta = {pool_.take(slicing_.encoded_bytes()),
                                              uploads_.base_version().model_hash};

  const std::vector<Uploads::Shared> uploads = uploads_.take_terms(aggregate);
  if (uploads.empty()) return;
  std::vector<WeightedDelta> deltas;
  std::vector<std::uint32_t> missing(slicing_.live().size());
  for (const roles::Aggregate::Term& term : aggregate.terms) {
    const Upload& upload = *uploads[deltas.size()];
    deltas.push_back({upload.tensors.live, term.weight, term.share,
                      term.stale ? std::optional(past_buffers_.at(term.stale)) : std::nullopt,
                      term.gives_arrays});
    for (std::size_t i = 0; i < missing.size(); ++i)
      missing[i] += upload.finite && upload.tensors.arrivals.has(i) ? 0 : 1;
  }

  const auto optimizer = shard_id_.tier.is_root() ? std::optional(optimizer_of(job_)) : std::nullopt;
  aggregation_ = std::make_shared<Aggregation>(
      Aggregation{{models_.open.shard_state, models_.next.shard_state, std::move(deltas), optimizer,
                   aggregate.count, shard_layout_.value().layout().live.integer_arrays()},
                  missing});
  for (const Slice& slice : slicing_.live()) {
    if (missing[slicing_.index_of(slice)] == 0) aggregation_->due.push_back(&slice);
  }
  if (tables_) {
    aggregation_->rows_hash.reset();
    for (const roles::Aggregate::Term& term : aggregate.terms)
      aggregation_->row_terms.emplace_back(uploads_.find(term.upload), term.share);
    aggregate_rows_if_due();
  }
  aggregate_what_is_due();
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
    const roles::Payload mean = shard_id_.tier.is_root() ? roles::Payload() : models_.next.shard_state.live;
    return handlers_.report(roles::ModelReady{.candidate = models_.next.candidate,
                                              .digests = {*rows_hash + done->aggregator.hash()},
                                              .tensors = mean,
                                              .magnitudes = done->aggregator.magnitudes()});
  }
  if (aggregation_->busy || aggregation_->due.empty()) return;
  std::vector<const Slice*> batch;
  for (std::uint64_t bytes = 0; bytes < batch_bytes && !aggregation_->due.empty();
       aggregation_->due.pop_front())
    bytes += batch.emplace_back(aggregation_->due.front())->bytes;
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
    aggregate_what_is_due();
    handlers_.aggregated(models_.next, batch);
  }));
}

void Store::on(const roles::BeginRound& order) {
  candidate_guard_.cancel();
  aggregation_.reset();
  const roles::Round last = uploads_.base_version().round;
  uploads_.begin_round(order);
  if (uploads_.is_under_way(last)) past_buffers_[last] = copy_buffers(slicing_, models_.open.shard_state);
  std::erase_if(past_buffers_, [this](const auto& entry) { return !uploads_.is_under_way(entry.first); });
  const bool is_new = models_.begin_round(order);
  if (tables_)
    arithmetic_.offload([this, order, is_new] { tables_.value().begin_round(order.base_version, is_new); },
                        [] {});
}

// The changed rows are copied out first, as later steps overwrite them.
void Store::on(const roles::Write& write) {
  const auto written = std::make_shared<roles::Written>();
  const auto rows = std::make_shared<Tables::Increment>();
  const auto save = [this, written, rows, shard_state = models_.open.shard_state,
                     files =
                         draft_files(shard_id_.out, write.finished, shard_id_.coordinator, shard_id_.shard)] {
    written->state_hash = shard_layout_.value().write(files, shard_state, pool_);
    if (tables_) tables_->save(std::move(*rows));
  };
  const channels::Callback report = alive_.wrap([this, written] { handlers_.report(*written); });
  if (!tables_) return disk_.offload(save, report);
  arithmetic_.offload([this, rows, write] { *rows = tables_.value().take_increment(write.finished); },
                      alive_.wrap([this, write, save, report] {
                        disk_.offload(save, report);
                        merger_.offload([this, write] { tables_.value().compact(write.oldest_kept.value); },
                                        [] {});
                      }));
}

Store::Tensors Store::allocate(const UploadId& id) {
  const bool is_commit = static_cast<bool>(id.serial);
  if (!is_commit)
    return {{pool_.take(slicing_.live_bytes())}, pool_.take(slicing_.frozen_bytes()), slicing_.all().size()};
  return {.live = staging_.make_room(slicing_.encoded_bytes()),
          .slices = slicing_.live().size(),
          .awaits_rows = tables_.has_value()};
}

// Only parameters must be finite. A buffer may be a mask, and aggregation lets no new NaN or Inf into a
// buffer.
std::optional<channels::SliceLink::Destination> Store::land(const UploadId& id, const Slice& slice,
                                                            bool is_encoded) {
  const Uploads::Shared upload = uploads_.find(id);
  if (!upload) return std::nullopt;
  if (slicing_.index_of(slice) >= upload->tensors.slices)
    throw ProtocolError("a slice is not one of its upload");
  if (is_encoded != (id.serial && slice.codec != tensor::Codec::raw))
    throw ProtocolError("a slice is not encoded as the job says");
  if (upload->tensors.arrivals.has(slicing_.index_of(slice))) return std::nullopt;
  const Buffer& memory = slice.kind == Kind::frozen ? upload->tensors.frozen : upload->tensors.live.memory;
  const std::uint64_t offset = id.serial ? slice.local_encoded_offset : slice.local;
  const std::uint64_t bytes = is_encoded ? encoded_bytes_of(slice) : slice.bytes;
  const Buffer place = upload->tensors.live.file ? pool_.take(channels::chunk_bytes).slice(0, bytes)
                                                 : memory.slice(offset, bytes);
  const auto landed = [=, this, &slice](const channels::Callback& next) {
    if (!measure(upload->magnitudes, slice, place.bytes(), is_encoded)) upload->finite = false;
    const channels::Callback go_on = alive_.wrap([this, upload, &slice, next] {
      arrive(*upload, slice);
      next();
    });
    if (!upload->tensors.live.file) return go_on();
    disk_.offload([file = upload->tensors.live.file, offset, place] { file->write(offset, place.bytes()); },
                  go_on);
  };
  return {{place, landed}};
}

// Nothing more is aggregated of an upload that is not finite. The coordinator will leave that upload out of
// the next attempt.
void Store::arrive(Upload& upload, const Slice& slice) {
  const std::size_t index = slicing_.index_of(slice);
  if (upload.tensors.arrivals.has(index)) return;
  upload.tensors.arrivals.add(index);
  uploads_.report_if_whole(upload);
  if (!aggregation_ || upload.term_of != models_.next.candidate || !upload.finite ||
      --aggregation_->missing[index] > 0)
    return;
  aggregation_->due.push_back(&slice);
  aggregate_what_is_due();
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

std::optional<roles::Unfinished> Store::progress_of(const roles::Hello& sender) const {
  const Uploads::Shared newest = uploads_.newest_of(sender);
  if (!newest) return std::nullopt;
  return {{newest->id.serial.value, newest->tensors.arrivals.leading()}};
}

}  // namespace fedring::aggregator
