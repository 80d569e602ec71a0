#include "aggregator/shard/tables.hpp"

#include <fmt/core.h>

#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"
#include "table/folders.hpp"

namespace fedring::aggregator {
namespace {

using table::Bundle;
using table::Content;
using table::Key;
using table::Table;

constexpr std::size_t most_rounds_remembered = 256;

using ReadPartition = std::function<Bundle(std::size_t partition)>;

/// Before the first round, the imports are all that is saved.
ReadPartition open_saved(const table::Schema& schema, const std::filesystem::path& out, roles::Round round) {
  if (!round) {
    const auto imports = std::make_shared<table::Imports>(table::imports_folder(out), schema, false);
    return
        [imports](std::size_t partition) { return imports->empty() ? Bundle() : imports->read(partition); };
  }
  const std::filesystem::path folder = table::checkpoint_folder(out);
  const table::Snapshot snapshot(folder, round.value);
  if (snapshot.round() != round.value || snapshot.label().value().forms != schema.forms) {
    throw InputError(fmt::format("{}: the checkpoint is damaged: the rows of round {} are missing",
                                 folder.string(), round.value));
  }
  return [snapshot](std::size_t partition) { return snapshot.read(partition); };
}

/// Returns the hash of the saved rows in `partitions`. Unless `tables` is null, the rows are also stored
/// there. Those tables must have no other rows in these partitions.
std::uint64_t read_saved(const table::Schema& schema, const std::filesystem::path& out, roles::Round round,
                         const job::Partitions& partitions, std::vector<Table>* tables) {
  if (round && !schema.has_shared()) return 0;
  const ReadPartition read = open_saved(schema, out, round);
  const std::vector<Table> empty = table::tables_of(schema);
  std::uint64_t hash = 0;
  for (std::size_t partition = 0; partition < partitions.size(); ++partition) {
    const Bundle rows = partitions[partition] ? read(partition) : Bundle();
    for (std::size_t table = 0; table < rows.size(); ++table) {
      hash += empty[table].hash_change(rows[table]);
      if (tables != nullptr) (*tables)[table].store(rows[table]);
    }
  }
  return hash;
}

}  // namespace

std::uint64_t hash_saved_rows(const table::Schema& schema, const std::filesystem::path& out,
                              roles::Round round) {
  return read_saved(schema, out, round, ~job::Partitions(), nullptr);
}

Tables::Tables(ShardId shard_id, table::Schema schema)
    : shard_id_(std::move(shard_id)),
      schema_(std::move(schema)),
      archive_(table::checkpoint_folder(shard_id_.out)) {}

std::uint64_t Tables::load(roles::Round checkpoint) {
  saved_ = checkpoint;
  return hash_ = next_hash_ = read_saved(schema_, shard_id_.out, checkpoint, own_, &tables_);
}

Bundle Tables::decode_commit(const Attachment& rows) const {
  return table::decode(rows, schema_.blank(schema_.on_ring() ? Content::stored : Content::gradient));
}

tensor::Extent Tables::inspect(const Attachment& rows) const {
  const Bundle bundle = decode_commit(rows);
  tensor::Extent extent{.is_finite = table::all_finite(schema_.forms, bundle)};
  for (std::size_t table = 0; table < bundle.size(); ++table) {
    const auto belongs = [&](Key key) {
      return own_[table::partition_of(key)] && !schema_.forms[table].local;
    };
    if (!std::ranges::all_of(bundle[table].keys, belongs))
      throw ProtocolError("a commit has rows that are not this shard's");
    for (std::size_t row = 0; row < bundle[table].size(); ++row)
      extent.add(
          tensor::extent_of(Dtype::f32, std::as_bytes(bundle[table][row].first(schema_.forms[table].dim))));
  }
  return extent;
}

std::optional<std::uint64_t> Tables::aggregate(const std::vector<Term>& terms) {
  assert(!terms.empty());
  std::vector<Bundle> commits;
  std::vector<double> weights;
  for (const auto& [rows, weight] : terms) {
    commits.push_back(decode_commit(rows));
    weights.push_back(weight);
    if (!schema_.on_ring()) table::scale(commits.back(), weight);
  }
  const Bundle gradient = schema_.on_ring() ? Bundle() : table::sum(std::exchange(commits, {}));
  next_.clear();
  next_hash_ = hash_;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    Table& table = tables_[i];
    schema_.on_ring() ? table.average(commits, weights, i)
                      : table.step(gradient[i], table::clock_at(base_version_.round.value, 1));
    table.evict(next_.emplace_back(table.changes()), shard_id_.shard, shards_);
    table.discard();
    next_hash_ += table.hash_change(next_.back());
  }
  return table::all_finite(schema_.forms, next_) ? std::optional(next_hash_) : std::nullopt;
}

void Tables::begin_round(const roles::BaseVersion& base_version, bool changed) {
  Change change{std::exchange(base_version_, base_version), schema_.blank(Content::keys)};
  Bundle rows = std::exchange(next_, {});
  copies_.clear();
  for (std::size_t table = 0; changed && table < rows.size(); ++table) {
    tables_[table].store(rows[table]);
    change.keys[table].keys = std::move(rows[table].keys);
    hash_ = next_hash_;
  }
  if (change.base_version.round) remember(std::move(change));
}

// Once more keys are remembered than there are rows, it is cheaper to send a ring all rows.
void Tables::remember(Change change) {
  unsaved_.push_back(change.keys);
  if (unsaved_.size() > most_rounds_remembered) {
    Bundle merged = schema_.blank(Content::keys);
    for (std::size_t table = 0; table < merged.size(); ++table)
      merged[table].keys = table::unique(unsaved_, table).keys;
    unsaved_ = {std::move(merged)};
  }
  if (!schema_.on_ring()) return;
  keys_remembered_ += count_rows(changes_.emplace_back(std::move(change)).keys);
  while (changes_.size() > most_rounds_remembered ||
         (changes_.size() > 1 && keys_remembered_ > row_count())) {
    keys_remembered_ -= count_rows(changes_.front().keys);
    changes_.pop_front();
  }
}

std::uint64_t Tables::row_count() const {
  std::uint64_t count = 0;
  for (const Table& table : tables_) count += table.size();
  return count;
}

Tables::Reply Tables::answer(const roles::Query& query, const Attachment& keys) {
  return schema_.on_ring() ? deliver(query) : look_up(query, keys);
}

Tables::Reply Tables::look_up(const roles::Query& query, const Attachment& keys) {
  const Bundle request = table::decode(keys, schema_.blank(Content::keys));
  std::uint64_t bytes = 0;
  for (std::size_t table = 0; table < request.size(); ++table)
    bytes += request[table].size() * schema_.forms[table].dim * sizeof(float);
  if (bytes > table::most_looked_up_bytes) throw ProtocolError("it asks for too many rows at once");
  const auto find_all = [&] {
    Bundle values;
    for (std::size_t table = 0; table < tables_.size(); ++table)
      values.push_back(tables_[table].look_up(request[table], shards_));
    return table::encode(values);
  };
  if (count_rows(request) > 0) return {{query.serial}, find_all()};
  std::vector<bool> wholes;
  for (const table::Rows& rows : request) wholes.push_back(rows.whole);
  const auto [copy, is_new] = copies_.try_emplace(wholes);
  if (is_new) copy->second = find_all();
  return {{query.serial}, copy->second};
}

Tables::Reply Tables::deliver(const roles::Query& query) const {
  const auto since = std::ranges::find(changes_, query.since, &Change::base_version);
  const std::ranges::subrange later(since, changes_.end());
  Bundle rows = schema_.blank(Content::stored);
  std::uint64_t bytes = 0;
  for (std::size_t table = 0; table < rows.size(); ++table) {
    std::uint64_t count = later.empty() ? tables_[table].size() : 0;
    for (const Change& change : later) count += change.keys[table].size();
    bytes += count * (sizeof(Key) + rows[table].width * sizeof(float));
  }
  const job::Partitions partitions =
      table::first_delivery(query.partitions & own_, bytes / own_.count() * shards_);

  for (std::size_t table = 0; table < rows.size(); ++table) {
    std::vector<Key> keys;
    for (const Change& change : later) {
      std::ranges::copy_if(change.keys[table].keys, std::back_inserter(keys),
                           [&](Key key) { return partitions[table::partition_of(key)]; });
    }
    rows[table] =
        later.empty() ? tables_[table].rows_in(partitions) : tables_[table].rows_of(table::unique(keys).keys);
  }
  return {{query.serial, true, partitions}, table::encode(rows)};
}

Tables::Increment Tables::take_increment(roles::Round finished) {
  Increment increment{{std::exchange(saved_, finished).value + 1, finished.value, shard_id_.coordinator.value,
                       shard_id_.shard, shards_},
                      {base_version_.run.value, schema_.forms}};
  for (std::size_t table = 0; table < tables_.size(); ++table)
    increment.rows.push_back(tables_[table].rows_of(table::unique(unsaved_, table).keys));
  unsaved_.clear();
  return increment;
}

void Tables::save(Increment increment) const {
  if (increment.volume.last == 0 || !schema_.has_shared()) return;
  archive_.add(increment.volume, increment.label, std::move(increment.rows),
               increment.volume.first == 1
                   ? table::Imports(table::imports_folder(shard_id_.out), schema_, false)
                   : table::Imports());
}

void Tables::compact(std::uint64_t round) const { archive_.compact(round, shard_id_.shard, shards_); }

}  // namespace fedring::aggregator
