// The user's side of the model's tables: it asks for each key once, and sums the gradients of each. It runs
// on the user's thread, and its calls throw InputError if their arguments do not fit.
#pragma once

#include "table/table.hpp"
#include "trainer/api/model.hpp"

namespace fedring::trainer {

/// As other sites are to have them.
job::Tensors describe(const std::vector<Embedding>& embeddings);

class Embeddings {
 public:
  using Shared = std::shared_ptr<const table::Bundle>;
  /// Blocks for the answer to a request. It is null if the round is no longer wanted.
  using Ask = std::function<Shared(Shared request)>;

  Embeddings(const table::Schema& schema, const std::vector<Embedding>& declared);

  /// Without `ask` there is no round, and only a copy can answer.
  void look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows,
               const Ask& ask);
  /// Makes a copy of each table that is small enough.
  void copy_all(const Ask& ask);
  void drop_copies() { copies_.clear(); }

  void add_gradients(std::size_t embedding, std::span<const table::Key> keys,
                     std::span<const float> gradients);
  /// The sum of those since `clear`. Null if the model has no tables.
  Shared gradient();
  void clear();

 private:
  struct Batch {
    std::vector<table::Key> keys;
    table::Unique unique;
  };

  /// A gradient is mostly for the keys of the last lookup, so those are remembered.
  const table::Unique& unique(std::size_t table, std::span<const table::Key> keys);
  [[nodiscard]] std::size_t table_for(std::size_t embedding, std::size_t keys, std::size_t numbers) const;

  const table::Schema& schema_;
  std::vector<std::size_t> tables_;  // For each of the user's embeddings, its place in the schema.
  std::vector<Batch> last_batches_{schema_.size()};
  std::vector<table::Bundle> added_;  // Since the sum was made.
  Shared sum_;
  std::map<std::size_t, table::RowMap> copies_;
};

}  // namespace fedring::trainer
