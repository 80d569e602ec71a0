// A shard's partitions of the model's embedding tables. These are the authoritative rows, whether the tables
// are placed on the ring or on the aggregator.
//
// `aggregate` works out the rows that a round changes without storing them, so it can be run again on other
// commits. `begin_round` then stores them. The changed keys are remembered, so that a ring or a checkpoint
// gets only the rows that it lacks.
//
// Calls block. One thread makes them all, except where a comment says otherwise.
#pragma once

#include <deque>

#include "aggregator/shard/shard_id.hpp"
#include "roles/protocol/messages.hpp"
#include "table/archive.hpp"
#include "table/table.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {

/// The hash of the rows in a checkpoint, which is part of the model's hash. Throws InputError if the rows are
/// damaged.
std::uint64_t hash_saved_rows(const table::Schema& schema, const std::filesystem::path& out,
                              roles::Round round);

class Tables {
 public:
  using Attachment = std::vector<tensor::Buffer>;

  struct Term {
    Attachment rows;
    double weight = 0;
  };
  struct Reply {
    roles::Answer answer;
    tensor::Buffer rows;
  };
  /// The rows that have changed since the previous checkpoint.
  struct Increment {
    table::Volume volume;
    table::Label label;
    table::Bundle rows;
  };

  Tables(ShardId shard_id, table::Schema schema);

  /// Reads this shard's rows from the checkpoint, or for round 0 from the imports, and returns their hash.
  std::uint64_t load(roles::Round checkpoint);

  /// How large a commit's values or gradients are. Throws ProtocolError if its rows are not this shard's.
  [[nodiscard]] tensor::Extent inspect(const Attachment& rows) const;
  /// Works out the rows that the round changes, in place of any earlier attempt. Returns the hash that all
  /// rows would then have, or nothing if a row would overflow.
  std::optional<std::uint64_t> aggregate(const std::vector<Term>& terms);
  /// Opens a round. If `changed`, the result of the last `aggregate` is stored, and otherwise it is dropped.
  void begin_round(const roles::BaseVersion& base_version, bool changed);

  /// `query` is about the open round. Throws ProtocolError if it is malformed or asks for too much.
  Reply answer(const roles::Query& query, const Attachment& keys);

  Increment take_increment(roles::Round finished);
  // Another thread may call `save` and `compact`.
  void save(Increment increment) const;
  /// Merges the saved files up to `round`, which must be that of the oldest checkpoint that is kept.
  void compact(std::uint64_t round) const;

 private:
  /// The keys whose rows a round has changed.
  struct Change {
    roles::BaseVersion base_version;
    table::Bundle keys;
  };

  [[nodiscard]] table::Bundle decode_commit(const Attachment& rows) const;
  Reply look_up(const roles::Query& query, const Attachment& keys);
  [[nodiscard]] Reply deliver(const roles::Query& query) const;
  void remember(Change change);
  [[nodiscard]] std::uint64_t row_count() const;

  const ShardId shard_id_;
  const std::size_t shards_ = shard_id_.tier.role().shards;
  const job::Partitions own_ = table::partitions_of(shard_id_.shard, shards_);
  const table::Schema schema_;
  const table::Archive archive_;
  std::vector<table::Table> tables_ = table::tables_of(schema_);
  roles::BaseVersion base_version_;
  std::uint64_t hash_ = 0;

  table::Bundle next_;
  std::uint64_t next_hash_ = 0;

  std::deque<Change> changes_;  // For rings that have the rows of an earlier round.
  std::uint64_t keys_remembered_ = 0;
  roles::Round saved_;
  std::vector<table::Bundle> unsaved_;
  // Encoded whole tables, which every committer asks for at the job's end. The key says which tables.
  std::map<std::vector<bool>, tensor::Buffer> copies_;
};

}  // namespace fedring::aggregator
