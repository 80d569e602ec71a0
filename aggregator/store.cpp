#include "aggregator/store.hpp"

#include <deque>
#include <utility>

#include "aggregator/checkpoints.hpp"
#include "aggregator/magnitudes.hpp"
#include "aggregator/origin.hpp"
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
  Staged live;
  Buffer frozen;  // A seed's.
  std::size_t slices = 0;
  tensor::Arrivals arrivals{slices};
  bool has_tensors = true;
  bool finite = true;
  bool reported = false;
  roles::Edition term_of;
  roles::Round round;
  bool awaits_rows = false;
  Tables::Attachment rows;
  roles::Magnitudes magnitudes;

  [[nodiscard]] bool whole() const { return arrivals.whole() && !awaits_rows; }
};

struct Store::Folding {
  Folder folder;
  std::vector<std::uint32_t> missing;  // For each slice, from how many of the terms.
  std::deque<const Slice*> due;
  bool busy = false;
  std::vector<std::pair<std::shared_ptr<Upload>, double>> row_terms;  // Until their fold has begun.
  std::optional<std::uint64_t> rows_hash = 0;
};

// Steps stage nothing on disk, which is to stay out of their way.
Store::Store(channels::Loop& loop, Post post, Handlers handlers)
    : post_(std::move(post)),
      handlers_(std::move(handlers)),
      staging_(pool_, post_.out, job_.steps ? UINT64_MAX : post_.tier.role().staging_bytes),
      arithmetic_(loop),
      disk_(loop),
      merger_(loop) {}

void Store::obey(const roles::Order& order) {
  if (portion_.has_value() == std::holds_alternative<roles::Prepare>(order))
    throw Garbled("the tensors are to be fixed first, and once");
  std::visit([this](const auto& alternative) { on(alternative); }, order);
}

void Store::on(const roles::Prepare& prepare) {
  slicing_ = portion_.emplace(job_, prepare.tensors, post_.shard, post_.tier.role().shards).slicing();
  if (table::Schema schema(prepare.tensors, job_.seed); schema.size() > 0)
    tables_.emplace(post_, std::move(schema));
  handlers_.report(roles::Made{.edition = prepare.edition});
}

void Store::on(const roles::Load& load) {
  making_.cut();
  folding_.reset();
  next_ = {load.edition};
  for (const Slice& slice : slicing_.live()) next_.ready.push_back(&slice);
  if (const auto* handed = std::any_cast<tensor::Weights>(&load.handed)) {
    next_.holding = {.live = handed->live, .frozen = handed->frozen.data, .delta = handed->delta};
    const auto made = std::make_shared<roles::Made>(
        roles::Made{.edition = load.edition, .seals = {.frozen = handed->frozen.hash}});
    return arithmetic_.offload(
        [this, made, holding = next_.holding] { made->magnitudes = magnitudes_of(slicing_, holding); },
        making_.guard([this, made] { handlers_.report(*made); }));
  }
  if (load.seed) {
    const Upload& seed = *room_for(*load.seed, true);
    next_.holding = {seed.live.memory, seed.frozen};
  } else {
    next_.holding = {pool_.take(slicing_.live_bytes()), pool_.take(slicing_.frozen_bytes())};
  }
  if (!post_.tier.is_root()) {
    return handlers_.report(roles::Made{
        .edition = load.edition, .tensors = tensor::Weights{next_.holding.live, {next_.holding.frozen}}});
  }
  portion_.value().make_room_for_state(next_.holding, pool_);
  const auto made = std::make_shared<roles::Made>(roles::Made{.edition = load.edition});
  const auto read_and_measure = [this, load, made, holding = next_.holding] {
    made->seals = read(load, holding);
    made->magnitudes = magnitudes_of(slicing_, holding);
  };
  disk_.offload(read_and_measure, making_.guard([this, made] { handlers_.report(*made); }));
}

roles::Seals Store::read(const roles::Load& load, const Holding& holding) {
  const Portion& portion = portion_.value();
  if (load.checkpoint) {
    roles::Seals seals = portion.read_checkpoint(checkpoint_files(post_.out, *load.checkpoint), holding);
    return seals += {tables_ ? tables_->load(*load.checkpoint) : 0};
  }
  const roles::Seals seals = load.seed ? portion.seal_model(holding) : read_init(job_, portion, holding);
  portion.start_state(holding);
  return seals;
}

// A step may be folded again, and its model may still be on its way to a checkpoint. Any other round has
// neither fate, so its state is updated in place.
void Store::on(const roles::Fold& fold) {
  making_.cut();
  folding_.reset();
  next_ = {fold.edition, open_.holding};
  next_.holding.live = pool_.take(slicing_.live_bytes());
  if (job_.steps) portion_.value().make_room_for_state(next_.holding, pool_);
  if (job_.compression != job::Compression::none && post_.tier.is_root())
    next_.holding.delta = {pool_.take(slicing_.code_bytes()), basis_.model_hash};

  std::vector<WeightedChange> changes;
  std::vector<std::uint32_t> missing(slicing_.live().size());
  for (const roles::Fold::Term& term : fold.terms) {
    Upload& upload = *room_for(term.upload, true);
    if (!upload.has_tensors) return;  // The lead has been told, and will fold without it.
    upload.term_of = fold.edition;
    if (term.stale && !under_way_.contains(term.stale)) throw Garbled("a commit is for a round that is over");
    changes.push_back({upload.live, term.weight, term.share,
                       term.stale ? std::optional(under_way_.at(term.stale)) : std::nullopt,
                       term.gives_arrays});
    for (std::size_t i = 0; i < missing.size(); ++i)
      missing[i] += upload.finite && upload.arrivals.has(i) ? 0 : 1;
  }

  const auto optimizer = post_.tier.is_root() ? std::optional(optimizer_of(job_)) : std::nullopt;
  folding_ = std::make_shared<Folding>(Folding{{open_.holding, next_.holding, std::move(changes), optimizer,
                                                fold.count, portion_.value().layout().live.integer_arrays()},
                                               missing});
  for (const Slice& slice : slicing_.live()) {
    if (missing[slicing_.index_of(slice)] == 0) folding_->due.push_back(&slice);
  }
  if (tables_) {
    folding_->rows_hash.reset();
    for (const roles::Fold::Term& term : fold.terms)
      folding_->row_terms.emplace_back(uploads_.at(term.upload), term.share);
    fold_rows_if_due();
  }
  fold_what_is_due();
}

void Store::fold_rows_if_due() {
  std::vector<Tables::Term> terms;
  for (const auto& [upload, weight] : folding_->row_terms) {
    if (upload->awaits_rows || !upload->finite || !upload->has_tensors) return;
    terms.push_back({upload->rows, weight});
  }
  if (std::exchange(folding_->row_terms, {}).empty()) return;
  const auto hash = std::make_shared<std::optional<std::uint64_t>>();
  arithmetic_.offload([this, hash, terms] { *hash = tables_.value().fold(terms); },
                      making_.guard([this, hash] {
                        if (!*hash)
                          return handlers_.report(roles::Made{.edition = next_.edition, .finite = false});
                        folding_->rows_hash = *hash;
                        fold_what_is_due();
                      }));
}

void Store::fold_what_is_due() {
  if (const auto rows_hash = folding_->rows_hash; rows_hash && next_.ready.size() == slicing_.live().size()) {
    const std::shared_ptr<Folding> done = std::exchange(folding_, nullptr);
    const roles::Payload mean = post_.tier.is_root() ? roles::Payload() : next_.holding.live;
    return handlers_.report(roles::Made{.edition = next_.edition,
                                        .seals = {*rows_hash + done->folder.hash()},
                                        .tensors = mean,
                                        .magnitudes = done->folder.magnitudes()});
  }
  if (folding_->busy || folding_->due.empty()) return;
  std::vector<const Slice*> batch;
  for (std::uint64_t bytes = 0; bytes < batch_bytes && !folding_->due.empty(); folding_->due.pop_front())
    bytes += batch.emplace_back(folding_->due.front())->bytes;
  folding_->busy = true;
  const auto fold = [folding = folding_, batch] {
    for (const Slice* slice : batch) folding->folder.fold(*slice);
  };
  arithmetic_.offload(fold, making_.guard([this, batch] {
    // Nothing of a batch that has overflowed is passed on, and `busy` keeps the rest from being folded.
    if (!folding_->folder.is_finite())
      return handlers_.report(roles::Made{.edition = next_.edition, .finite = false});
    folding_->busy = false;
    next_.ready.insert(next_.ready.end(), batch.begin(), batch.end());
    fold_what_is_due();
    handlers_.folded(next_, batch);
  }));
}

void Store::on(const roles::Turn& turn) {
  making_.cut();
  folding_.reset();
  const auto is_under_way = [&](roles::Round round) {
    return std::ranges::binary_search(turn.under_way, round);
  };
  if (is_under_way(basis_.round)) under_way_[basis_.round] = copy_buffers(slicing_, open_.holding);
  std::erase_if(under_way_, [&](const auto& entry) { return !is_under_way(entry.first); });
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second->term_of || !is_under_way(entry.second->round);
  });
  if (tables_)
    arithmetic_.offload(
        [this, turn, changed = next_.edition == turn.edition] { tables_.value().turn(turn.basis, changed); },
        [] {});
  if (Model made = std::exchange(next_, {}); made.edition == turn.edition) open_ = std::move(made);
  open_.edition = turn.edition;
  basis_ = turn.basis;
}

// The changed rows are copied out first, as later steps move them.
void Store::on(const roles::Write& write) {
  const auto written = std::make_shared<roles::Written>();
  const auto rows = std::make_shared<Tables::Increment>();
  const auto save = [this, written, rows, holding = open_.holding,
                     files = draft_files(post_.out, write.finished, post_.lead, post_.shard)] {
    written->state_hash = portion_.value().write(files, holding, pool_);
    if (tables_) tables_->save(std::move(*rows));
  };
  const channels::Callback report = alive_.guard([this, written] { handlers_.report(*written); });
  if (!tables_) return disk_.offload(save, report);
  arithmetic_.offload([this, rows, write] { *rows = tables_.value().take_increment(write.finished); },
                      alive_.guard([this, write, save, report] {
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
                                                    .live = staging_.make_room(slicing_.code_bytes()),
                                                    .slices = slicing_.live().size(),
                                                    .awaits_rows = tables_.has_value()});
  }
  return upload = std::make_shared<Upload>(Upload{id,
                                                  {pool_.take(slicing_.live_bytes())},
                                                  pool_.take(slicing_.frozen_bytes()),
                                                  slicing_.all().size()});
}

void Store::expect(const UploadId& id, const roles::Basis& basis, bool has_tensors) {
  if (!portion_ || (basis != basis_ && !under_way_.contains(basis.round))) return;
  // What the sender has given up cannot count. What is whole may have counted already.
  for (auto each = uploads_.lower_bound({id.sender, id.incarnation}); each != uploads_.lower_bound(id);)
    each = each->second->whole() ? std::next(each) : uploads_.erase(each);
  if (!uploads_.contains(id)) limit_uploads(id);
  Upload& upload = *room_for(id, has_tensors);
  if (!upload.round) upload.round = basis.round;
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
    throw Garbled("its realm has sent too many commits in this round");
  if (std::ranges::count_if(uploads_, is_of_ring) < most_uploads_of_a_ring) return;
  const auto is_given_up = [&](const auto& entry) {
    return is_of_ring(entry) && !entry.second->whole() && !entry.second->term_of;
  };
  if (std::erase_if(uploads_, is_given_up) == 0)
    throw Garbled("its ring has sent too many commits in this round");
}

// Only parameters must be finite. A buffer may be a mask, and the fold lets no new NaN or Inf into one.
std::optional<channels::SliceLink::Landing> Store::land(const UploadId& id, const Slice& slice, bool coded) {
  const auto found = uploads_.find(id);
  if (found == uploads_.end()) return std::nullopt;
  const std::shared_ptr<Upload> upload = found->second;
  if (slicing_.index_of(slice) >= upload->slices) throw Garbled("a slice is not one of its upload");
  if (coded != (id.serial && slice.codec != tensor::Codec::raw))
    throw Garbled("a slice is not coded as the job says");
  if (upload->arrivals.has(slicing_.index_of(slice))) return std::nullopt;
  const Buffer& memory = slice.kind == Kind::frozen ? upload->frozen : upload->live.memory;
  const std::uint64_t offset = id.serial ? slice.local_code : slice.local;
  const std::uint64_t bytes = coded ? coded_bytes_of(slice) : slice.bytes;
  const Buffer place =
      upload->live.file ? pool_.take(channels::chunk_bytes).slice(0, bytes) : memory.slice(offset, bytes);
  const auto landed = [=, this, &slice](const channels::Callback& next) {
    if (!measure(upload->magnitudes, slice, place.bytes(), coded)) upload->finite = false;
    const channels::Callback go_on = alive_.guard([this, upload, &slice, next] {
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
  if (!folding_ || upload.term_of != next_.edition || !upload.finite || --folding_->missing[index] > 0)
    return;
  folding_->due.push_back(&slice);
  fold_what_is_due();
}

void Store::attach(const UploadId& id, const Tables::Attachment& rows) {
  const auto found = uploads_.find(id);
  if (found == uploads_.end() || !found->second->awaits_rows) return;
  const auto extent = std::make_shared<std::optional<tensor::Extent>>();
  const auto inspect = [this, rows, extent] {
    try {
      *extent = tables_.value().inspect(rows);
    } catch (const Garbled&) {
      extent->reset();
    }
  };
  arithmetic_.offload(inspect, alive_.guard([this, upload = found->second, rows, extent] {
    if (!std::exchange(upload->awaits_rows, false)) return;
    upload->rows = rows;
    const auto [largest, is_finite] = extent->value_or(tensor::Extent{});
    upload->has_tensors = extent->has_value();
    upload->finite = upload->finite && is_finite;
    upload->magnitudes.rows = largest;
    if (const auto known = uploads_.find(upload->id); known != uploads_.end() && known->second == upload)
      report_if_whole(*upload);
    if (folding_) fold_rows_if_due();
  }));
}

void Store::answer(const roles::Query& query, const Tables::Attachment& keys,
                   const tensor::Allowance& allowance,
                   std::function<void(const std::optional<Tables::Reply>&)> done) {
  if (portion_ && !tables_) throw Garbled("it asks for rows, and the model has no tables");
  const auto reply = std::make_shared<std::optional<Tables::Reply>>(Tables::Reply{{query.serial, false}});
  const auto look = [this, query, keys, allowance, reply, is_open = basis_.round && query.basis == basis_] {
    if (!allowance.has_room_for(0)) return reply->reset();
    try {
      if (!is_open) return;
      Tables::Reply& made = reply->emplace(tables_.value().answer(query, keys));
      made.rows = allowance.charge(made.rows);
    } catch (const Garbled&) {
      reply->reset();
    }
  };
  arithmetic_.offload(look, alive_.guard([reply, done = std::move(done)] { done(*reply); }));
}

void Store::report_if_whole(Upload& upload) const {
  if (upload.whole() && !std::exchange(upload.reported, true))
    handlers_.report(roles::Holds{.upload = upload.id,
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
