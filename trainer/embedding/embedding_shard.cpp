#include "trainer/embedding/embedding_shard.hpp"

#include <cassert>
#include <set>
#include <utility>

namespace fedring::trainer {
namespace {

using namespace roles::trainer;
using table::Bundle;
using table::Content;

/// Work on this many words takes about a millisecond, which is not worth waking a thread for.
constexpr std::size_t words_at_once = std::size_t{1} << 19U;
constexpr std::size_t words_that_a_key_costs = 32;

std::size_t rows_at_once(const table::Schema& schema) {
  std::size_t widest = 0;
  for (const table::Form& form : schema.forms) widest = std::max(widest, form.dim);
  return words_at_once / (widest + words_that_a_key_costs);
}

std::vector<Bundle> decode_all(const std::vector<uplink::Reply>& replies, const Bundle& blank) {
  std::vector<Bundle> bundles;
  bundles.reserve(replies.size());
  for (const uplink::Reply& reply : replies) bundles.push_back(table::decode(reply.rows, blank));
  return bundles;
}

}  // namespace

EmbeddingShard::EmbeddingShard(channels::Loop& loop, uplink::Uplink& uplink, const table::Schema& schema,
                               const LocalTables* local, Feed feed)
    : loop_(loop),
      feed_(std::move(feed)),
      uplink_(uplink),
      schema_(schema),
      local_(local),
      rows_at_once_(rows_at_once(schema)),
      tables_(schema.on_ring() ? table::tables_of(schema) : std::vector<table::Table>()) {}

void EmbeddingShard::run(std::size_t rows, channels::Callback work, channels::Callback done) {
  if (under_way_ == 0 && rows <= rows_at_once_) {
    work();
    return done();
  }
  ++under_way_;
  worker_.offload(std::move(work), alive_.wrap([this, done = std::move(done)] {
    --under_way_;
    done();
  }));
}

void EmbeddingShard::perform(const DivideRows& division) {
  assert(division.owners.size() == job::partition_count);
  table::Owners owners;
  for (const roles::Rank owner : division.owners) owners.push_back(owner.value);
  owners_ = std::make_shared<table::Owners>(std::move(owners));
  const std::set ranks(division.owners.begin(), division.owners.end());
  Share share{
      .owner = static_cast<std::size_t>(std::distance(ranks.begin(), ranks.lower_bound(division.rank))),
      .owners = ranks.size()};
  for (std::size_t partition = 0; partition < share.partitions.size(); ++partition)
    share.partitions[partition] = division.owners[partition] == division.rank;
  run(many_rows, [this, share, new_round = division.new_round] {
    share_ = share;
    gradient_.reset();
    for (table::Table& table : tables_) {
      if (new_round) table.discard();
      table.drop(~share.partitions);
    }
  });
}

void EmbeddingShard::perform(const StepRows& step) {
  run(under_way_ == 0 && gradient_ ? count_rows(*gradient_) : many_rows,
      [this, clock = table::clock_at(step.round.value, step.step)] {
        const auto gradient = std::exchange(gradient_, nullptr);
        for (std::size_t table = 0; gradient && table < gradient->size(); ++table)
          tables_[table].step((*gradient)[table], clock);
      });
}

Bundle EmbeddingShard::look_up(const Bundle& request) const {
  Bundle values;
  for (std::size_t table = 0; table < tables_.size(); ++table)
    values.push_back(tables_[table].look_up(request[table], share_.owners));
  return values;
}

void EmbeddingShard::store(const Bundle& rows, const job::Partitions& partitions) {
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    if (rows[table].whole) tables_[table].drop(partitions);
    tables_[table].store(rows[table]);
  }
}

// Only local tables are evicted from here. The aggregator evicts from the others.
Bundle EmbeddingShard::changed_rows() const {
  Bundle changed;
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    table::Rows& rows = changed.emplace_back(tables_[table].changes());
    if (schema_.forms[table].local) tables_[table].evict(rows, share_.owner, share_.owners);
  }
  return changed;
}

void EmbeddingShard::save_local(const GatherRows& gather, Bundle& rows) const {
  if (local_ != nullptr) local_->save(gather, rows);
}

void EmbeddingShard::compact_local(roles::Round saved) {
  if (local_ != nullptr) compactor_.offload([local = local_, saved] { local->compact(saved); }, [] {});
}

void EmbeddingShard::perform(const FetchRows& fetch) {
  const auto wanted = std::make_shared<job::Partitions>(fetch.need.partitions);
  const auto limit = [this, fetch, wanted] {
    if (local_ == nullptr) return;
    local_->follow(fetch.checkpoints);
    *wanted = local_->first_delivery(fetch);
  };
  run(local_ != nullptr ? many_rows : 0, limit, [this, fetch, wanted] {
    if (!schema_.has_shared()) return deliver(fetch, *wanted, {});
    const uplink::Question question{
        {.base_version = fetch.base_version, .since = fetch.need.since, .partitions = *wanted}};
    uplink_.ask(std::vector(uplink_.shards(), question),
                alive_.wrap([this, fetch, wanted](const auto& replies) {
                  job::Partitions given;
                  for (const uplink::Reply& reply : replies) given |= reply.partitions & *wanted;
                  deliver(fetch, given, replies);
                }));
  });
}

// Some shards may answer with only the rows that have changed, and others with all rows. Only the replies of
// the same kind as the first are taken, and the other partitions are left for another fetch.
void EmbeddingShard::deliver(const FetchRows& fetch, const job::Partitions& partitions,
                             const std::vector<uplink::Reply>& replies) {
  const auto fetched = std::make_shared<RowsFetched>(RowsFetched{fetch.serial, partitions});
  const auto assemble = [this, fetch, replies, fetched] {
    std::vector<Bundle> parts{schema_.blank(Content::stored)};
    for (const uplink::Reply& reply : replies) {
      if (reply.partitions.none()) continue;
      Bundle part = table::decode(reply.rows, schema_.blank(Content::stored));
      if (parts.size() == 1) parts.front() = table::emptied(part);
      if (part.front().whole == parts.front().front().whole) {
        parts.push_back(std::move(part));
      } else {
        fetched->partitions &= ~reply.partitions;
      }
    }
    const auto rows = std::make_shared<Bundle>(table::concatenate(std::move(parts)));
    if (local_ != nullptr && fetched->partitions.any()) local_->read(fetch, fetched->partitions, *rows);
    fetched->rows = rows;
  };
  run(many_rows, assemble, [this, fetched] { feed_(*fetched); });
}

void EmbeddingShard::ask(const Bundle& request, const roles::BaseVersion& base_version,
                         std::function<void(const std::shared_ptr<Bundle>&)> done) {
  std::vector<uplink::Question> questions;
  for (const tensor::Buffer& keys : table::encode_for_shards(request, uplink_.shards()))
    questions.push_back({{.base_version = base_version}, keys});
  uplink_.ask(std::move(questions), alive_.wrap([this, request, done = std::move(done)](const auto& replies) {
    if (replies.empty()) return done(nullptr);
    const auto values = std::make_shared<Bundle>();
    const auto collate = [this, request, replies, values] {
      *values = table::collate(request, decode_all(replies, schema_.blank(Content::values)),
                               table::shards_as_owners(replies.size()));
    };
    run(work_for(request), collate, [values, done] { done(values); });
  }));
}

std::size_t EmbeddingShard::work_for(const Bundle& request) {
  return std::ranges::any_of(request, &table::Rows::whole) ? many_rows : count_rows(request);
}

}  // namespace fedring::trainer
