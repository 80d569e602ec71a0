#include "aggregator/shard/store.hpp"

#include <deque>
#include <utility>

#include "aggregator/checkpoint/checkpoints.hpp"
#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/rules/magnitudes.hpp"
#include "diagnostics/error.hpp"

namespace fedring::aggregator {
namespace {

using job::TrainerId;
using roles::UploadId;
using tensor::Buffer;
using tensor::Slice;

/// So much is folded before any of it is passed on.
constexpr std::uint64_t batch_bytes = std::uint64_t{2} << 20U;
constexpr std::ptrdiff_t most_uploads_of_a_ring = 8;

}  // namespace

struct Store::Upload {
  UploadId id;
  StagedCommit live;
  Buffer frozen;  // A seed's.
  std::size_t slices = 0;
  tensor::Arrivals arrivals{slices};
  bool has_tensors = true;
  bool finite = true;
  bool reported = false;
  roles::CandidateVersion term_of;
  roles::Round round;
  bool awaits_rows = false;
  Tables::Attachment rows;
  roles::Magnitudes magnitudes;

  [[nodiscard]] bool whole() const { return arrivals.whole() && !awaits_rows; }
};

struct Store::Aggregation {
  SliceAggregator aggregator;
  std::vector<std::uint32_t> missing;  // For each slice, from how many of the terms.
  std::deque<const Slice*> due;
  bool busy = false;
  std::vector<std::pair<std::shared_ptr<Upload>, double>> row_terms;  // Until their fold has begun.
  std::optional<std::uint64_t> rows_hash = 0;
};

// Steps stage nothing on disk, which is to stay out of their way.
Store::Store(channels::Loop& loop, ShardId shard_id, Handlers handlers)
    : shard_id_(std::move(shard_id)),
      handlers_(std::move(handlers)),
      staging_(pool_, shard_id_.out, job_.steps ? UINT64_MAX : shard_id_.tier.role().staging_bytes),
      arithmetic_(loop),
      disk_(loop),
      merger_(loop) {}

void Store::obey(const roles::Order& order) {
  if (shard_layout_.has_value() == std::holds_alternative<roles::Prepare>(order))
    throw ProtocolError("the tensors are to be fixed first, and once");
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
  making_.cancel();
  aggregation_.reset();
  next_ = {load.candidate};
  for (const Slice& slice : slicing_.live()) next_.ready.push_back(&slice);
  if (const auto* parent_model = std::any_cast<tensor::Weights>(&load.parent_model)) {
    next_.shard_state = {.live = parent_model->live,
                         .frozen = parent_model->frozen.data,
                         .encoded_delta = parent_model->encoded_delta};
    const auto made = std::make_shared<roles::ModelReady>(
        roles::ModelReady{.candidate = load.candidate, .digests = {.frozen = parent_model->frozen.hash}});
    return arithmetic_.offload(
        [this, made, shard_state = next_.shard_state] {
          made->magnitudes = magnitudes_of(slicing_, shard_state);
        },
        making_.wrap([this, made] { handlers_.report(*made); }));
  }
  if (load.initial_weights) {
    const Upload& initial_weights = *room_for(*load.initial_weights, true);
    next_.shard_state = {initial_weights.live.memory, initial_weights.frozen};
  } else {
    next_.shard_state = {pool_.take(slicing_.live_bytes()), pool_.take(slicing_.frozen_bytes())};
  }
  if (!shard_id_.tier.is_root()) {
    return handlers_.report(
        roles::ModelReady{.candidate = load.candidate,
                          .tensors = tensor::Weights{next_.shard_state.live, {next_.shard_state.frozen}}});
  }
  shard_layout_.value().make_room_for_state(next_.shard_state, pool_);
  const auto made = std::make_shared<roles::ModelReady>(roles::ModelReady{.candidate = load.candidate});
  const auto read_and_measure = [this, load, made, shard_state = next_.shard_state] {
    made->digests = read(load, shard_state);
    made->magnitudes = magnitudes_of(slicing_, shard_state);
  };
  disk_.offload(read_and_measure, making_.wrap([this, made] { handlers_.report(*made); }));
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

// A step may be folded again, and its model may still be on its way to a checkpoint. Any other round has
// neither fate, so its state is updated in place.
void Store::on(const roles::Aggregate& aggregate) {
  making_.cancel();
  aggregation_.reset();
  next_ = {aggregate.candidate, open_.shard_state};
  next_.shard_state.live = pool_.take(slicing_.live_bytes());
  if (job_.steps) shard_layout_.value().make_room_for_state(next_.shard_state, pool_);
  if (job_.compression != job::Compression::none && shard_id_.tier.is_root())
    next_.shard_state.encoded_delta = {pool_.take(slicing_.encoded_bytes()), base_version_.model_hash};

  std::vector<WeightedDelta> deltas;
  std::vector<std::uint32_t> missing(slicing_.live().size());
  for (const roles::Aggregate::Term& term : aggregate.terms) {
    Upload& upload = *room_for(term.upload, true);
    if (!upload.has_tensors) return;  // The lead has been told, and will fold without it.
    upload.term_of = aggregate.candidate;
    if (term.stale && !under_way_.contains(term.stale))
      throw ProtocolError("a commit is for a round that is over");
    deltas.push_back({upload.live, term.weight, term.share,
                      term.stale ? std::optional(under_way_.at(term.stale)) : std::nullopt,
                      term.gives_arrays});
    for (std::size_t i = 0; i < missing.size(); ++i)
      missing[i] += upload.finite && upload.arrivals.has(i) ? 0 : 1;
  }

  const auto optimizer = shard_id_.tier.is_root() ? std::optional(optimizer_of(job_)) : std::nullopt;
  aggregation_ = std::make_shared<Aggregation>(
      Aggregation{{open_.shard_state, next_.shard_state, std::move(deltas), optimizer, aggregate.count,
                   shard_layout_.value().layout().live.integer_arrays()},
                  missing});
  for (const Slice& slice : slicing_.live()) {
    if (missing[slicing_.index_of(slice)] == 0) aggregation_->due.push_back(&slice);
  }
  if (tables_) {
    aggregation_->rows_hash.reset();
    for (const roles::Aggregate::Term& term : aggregate.terms)
      aggregation_->row_terms.emplace_back(uploads_.at(term.upload), term.share);
    aggregate_rows_if_due();
  }
  aggregate_what_is_due();
}

void Store::aggregate_rows_if_due() {
  std::vector<Tables::Term> terms;
  for (const auto& [upload, weight] : aggregation_->row_terms) {
    if (upload->awaits_rows || !upload->finite || !upload->has_tensors) return;
    terms.push_back({upload->rows, weight});
  }
  if (std::exchange(aggregation_->row_terms, {}).empty()) return;
  const auto hash = std::make_shared<std::optional<std::uint64_t>>();
  arithmetic_.offload(
      [this, hash, terms] { *hash = tables_.value().aggregate(terms); }, making_.wrap([this, hash] {
        if (!*hash) return handlers_.report(roles::ModelReady{.candidate = next_.candidate, .finite = false});
        aggregation_->rows_hash = *hash;
        aggregate_what_is_due();
      }));
}

void Store::aggregate_what_is_due() {
  if (const auto rows_hash = aggregation_->rows_hash;
      rows_hash && next_.ready.size() == slicing_.live().size()) {
    const std::shared_ptr<Aggregation> done = std::exchange(aggregation_, nullptr);
    const roles::Payload mean = shard_id_.tier.is_root() ? roles::Payload() : next_.shard_state.live;
    return handlers_.report(roles::ModelReady{.candidate = next_.candidate,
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
  arithmetic_.offload(aggregate, making_.wrap([this, batch] {
    // Nothing of a batch that has overflowed is passed on, and `busy` keeps the rest from being folded.
    if (!aggregation_->aggregator.is_finite())
      return handlers_.report(roles::ModelReady{.candidate = next_.candidate, .finite = false});
    aggregation_->busy = false;
    next_.ready.insert(next_.ready.end(), batch.begin(), batch.end());
    aggregate_what_is_due();
    handlers_.aggregated(next_, batch);
  }));
}

void Store::on(const roles::BeginRound& order) {
  making_.cancel();
  aggregation_.reset();
  const auto is_under_way = [&](roles::Round round) {
    return std::ranges::binary_search(order.under_way, round);
  };
  if (is_under_way(base_version_.round))
    under_way_[base_version_.round] = copy_buffers(slicing_, open_.shard_state);
  std::erase_if(under_way_, [&](const auto& entry) { return !is_under_way(entry.first); });
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second->term_of || !is_under_way(entry.second->round);
  });
  if (tables_)
    arithmetic_.offload(
        [this, order, changed = next_.candidate == order.candidate] {
          tables_.value().begin_round(order.base_version, changed);
        },
        [] {});
  if (Model made = std::exchange(next_, {}); made.candidate == order.candidate) open_ = std::move(made);
  open_.candidate = order.candidate;
  base_version_ = order.base_version;
}

// The changed rows are copied out first, as later steps move them.
void Store::on(const roles::Write& write) {
  const auto written = std::make_shared<roles::Written>();
  const auto rows = std::make_shared<Tables::Increment>();
  const auto save = [this, written, rows, shard_state = open_.shard_state,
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

// A fold may name an upload before its first message is here.
const std::shared_ptr<Store::Upload>& Store::room_for(const UploadId& id, bool has_tensors) {
  std::shared_ptr<Upload>& upload = uploads_[id];
  if (upload) return upload;
  if (!has_tensors) return upload = std::make_shared<Upload>(Upload{.id = id, .has_tensors = false});
  if (id.serial) {
    return upload = std::make_shared<Upload>(Upload{.id = id,
                                                    .live = staging_.make_room(slicing_.encoded_bytes()),
                                                    .slices = slicing_.live().size(),
                                                    .awaits_rows = tables_.has_value()});
  }
  return upload = std::make_shared<Upload>(Upload{id,
                                                  {pool_.take(slicing_.live_bytes())},
                                                  pool_.take(slicing_.frozen_bytes()),
                                                  slicing_.all().size()});
}

void Store::expect(const UploadId& id, const roles::BaseVersion& base_version, bool has_tensors) {
  if (!shard_layout_ || (base_version != base_version_ && !under_way_.contains(base_version.round))) return;
  // What the sender has given up cannot count. What is whole may have counted already.
  for (auto each = uploads_.lower_bound({id.sender, id.incarnation}); each != uploads_.lower_bound(id);)
    each = each->second->whole() ? std::next(each) : uploads_.erase(each);
  if (!uploads_.contains(id)) limit_uploads(id);
  Upload& upload = *room_for(id, has_tensors);
  if (!upload.round) upload.round = base_version.round;
  report_if_whole(upload);
}

// A ring has several only if its committers die one after another, and then the unfinished ones are theirs.
void Store::limit_uploads(const UploadId& next) {
  const roles::RingId ring = roles::RingId::of(next.sender, job_);
  const auto is_of_ring = [&](const auto& entry) {
    return entry.first.sender.realm == ring.realm && roles::RingId::of(entry.first.sender, job_) == ring;
  };
  const auto in_realm = std::distance(uploads_.lower_bound({{ring.realm, 0}}),
                                      uploads_.lower_bound({TrainerId::aggregator_of(ring.realm)}));
  if (std::cmp_greater_equal(in_realm, job::most_in_a_realm + most_uploads_of_a_ring))
    throw ProtocolError("its realm has sent too many commits in this round");
  if (std::ranges::count_if(uploads_, is_of_ring) < most_uploads_of_a_ring) return;
  const auto is_given_up = [&](const auto& entry) {
    return is_of_ring(entry) && !entry.second->whole() && !entry.second->term_of;
  };
  if (std::erase_if(uploads_, is_given_up) == 0)
    throw ProtocolError("its ring has sent too many commits in this round");
}

// Only parameters must be finite. A buffer may be a mask, and the fold lets no new NaN or Inf into one.
std::optional<channels::SliceLink::Landing> Store::land(const UploadId& id, const Slice& slice,
                                                        bool is_encoded) {
  const auto found = uploads_.find(id);
  if (found == uploads_.end()) return std::nullopt;
  const std::shared_ptr<Upload> upload = found->second;
  if (slicing_.index_of(slice) >= upload->slices) throw ProtocolError("a slice is not one of its upload");
  if (is_encoded != (id.serial && slice.codec != tensor::Codec::raw))
    throw ProtocolError("a slice is not coded as the job says");
  if (upload->arrivals.has(slicing_.index_of(slice))) return std::nullopt;
  const Buffer& memory = slice.kind == Kind::frozen ? upload->frozen : upload->live.memory;
  const std::uint64_t offset = id.serial ? slice.local_encoded_offset : slice.local;
  const std::uint64_t bytes = is_encoded ? encoded_bytes_of(slice) : slice.bytes;
  const Buffer place =
      upload->live.file ? pool_.take(channels::chunk_bytes).slice(0, bytes) : memory.slice(offset, bytes);
  const auto landed = [=, this, &slice](const channels::Callback& next) {
    if (!measure(upload->magnitudes, slice, place.bytes(), is_encoded)) upload->finite = false;
    const channels::Callback go_on = alive_.wrap([this, upload, &slice, next] {
      arrive(*upload, slice);
      next();
    });
    if (!upload->live.file) return go_on();
    disk_.offload([file = upload->live.file, offset, place] { file->write(offset, place.bytes()); }, go_on);
  };
  return {{place, landed}};
}

// Nothing more is folded of an upload that is not finite. It will be left out of the next attempt.
void Store::arrive(Upload& upload, const Slice& slice) {
  const std::size_t index = slicing_.index_of(slice);
  if (upload.arrivals.has(index)) return;
  upload.arrivals.add(index);
  report_if_whole(upload);
  if (!aggregation_ || upload.term_of != next_.candidate || !upload.finite ||
      --aggregation_->missing[index] > 0)
    return;
  aggregation_->due.push_back(&slice);
  aggregate_what_is_due();
}

void Store::attach(const UploadId& id, const Tables::Attachment& rows) {
  const auto found = uploads_.find(id);
  if (found == uploads_.end() || !found->second->awaits_rows) return;
  const auto extent = std::make_shared<std::optional<tensor::Extent>>();
  const auto inspect = [this, rows, extent] {
    try {
      *extent = tables_.value().inspect(rows);
    } catch (const ProtocolError&) {
      extent->reset();
    }
  };
  arithmetic_.offload(inspect, alive_.wrap([this, upload = found->second, rows, extent] {
    if (!std::exchange(upload->awaits_rows, false)) return;
    upload->rows = rows;
    const auto [largest, is_finite] = extent->value_or(tensor::Extent{});
    upload->has_tensors = extent->has_value();
    upload->finite = upload->finite && is_finite;
    upload->magnitudes.rows = largest;
    if (const auto known = uploads_.find(upload->id); known != uploads_.end() && known->second == upload)
      report_if_whole(*upload);
    if (aggregation_) aggregate_rows_if_due();
  }));
}

void Store::answer(const roles::Query& query, const Tables::Attachment& keys,
                   const tensor::Allowance& allowance,
                   std::function<void(const std::optional<Tables::Reply>&)> done) {
  if (shard_layout_ && !tables_) throw ProtocolError("it asks for rows, and the model has no tables");
  const auto reply = std::make_shared<std::optional<Tables::Reply>>(Tables::Reply{{query.serial, false}});
  const auto look = [this, query, keys, allowance, reply,
                     is_open = base_version_.round && query.base_version == base_version_] {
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

void Store::report_if_whole(Upload& upload) const {
  if (upload.whole() && !std::exchange(upload.reported, true))
    handlers_.report(roles::UploadReceived{.upload = upload.id,
                                           .round = upload.round,
                                           .finite = upload.finite,
                                           .has_tensors = upload.has_tensors,
                                           .magnitudes = upload.magnitudes});
}

std::optional<roles::Unfinished> Store::progress_of(const roles::Hello& sender) const {
  const auto after = uploads_.upper_bound({sender.id, sender.incarnation, {UINT64_MAX}});
  if (after == uploads_.lower_bound({sender.id, sender.incarnation})) return std::nullopt;
  const Upload& newest = *std::prev(after)->second;
  return {{newest.id.serial.value, newest.arrivals.leading()}};
}

}  // namespace fedring::aggregator
