// The user's side of the embedding tables. A lookup asks for each distinct key once, and the gradients of
// each key are summed. It runs on the user's thread, and a call throws InputError if its arguments do not fit
// the table.
#pragma once

#include "table/table.hpp"
#include "trainer/api/model.hpp"

namespace fedring::trainer {

/// Describes the tables in the form in which they are compared with other sites' tables.
job::Tensors describe(const std::vector<Embedding>& embeddings);

class Embeddings {
 public:
  using Shared = std::shared_ptr<const table::Bundle>;
  /// Blocks for the answer to a request. The answer is null if the round is no longer wanted.
  using Ask = std::function<Shared(Shared request)>;

  Embeddings(const table::Schema& schema, const std::vector<Embedding>& declared);

  /// `ask` is empty outside a round. Only a copy that `copy_all` has made can answer then.
  void look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows,
               const Ask& ask);
  /// Makes a copy of each table that is small enough.
  void copy_all(const Ask& ask);
  void drop_copies() { copies_.clear(); }

  void add_gradients(std::size_t embedding, std::span<const table::Key> keys,
                     std::span<const float> gradients);
  /// The sum of the gradients that were added since `clear`. Null if the model has no tables.
  Shared gradient();
  void clear();

 private:
  struct Batch {
    std::vector<table::Key> keys;
    table::Unique unique;
  };

  /// Removes duplicate keys. The result is cached, since a gradient is usually for the keys of the last
  /// lookup.
  const table::Unique& unique(std::size_t table, std::span<const table::Key> keys);
  [[nodiscard]] std::size_t table_for(std::size_t embedding, std::size_t keys, std::size_t numbers) const;

  const table::Schema& schema_;
  std::vector<std::size_t> tables_;  // For each of the user's embeddings, its index in the schema.
  std::vector<Batch> last_batches_{schema_.size()};
  std::vector<table::Bundle> added_;  // The gradients that are not in `sum_` yet.
  Shared sum_;
  std::map<std::size_t, table::RowMap> copies_;
};

}  // namespace fedring::trainer
