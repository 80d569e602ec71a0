#include "trainer/embedding/embeddings.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/copy.hpp"

namespace fedring::trainer {

using table::Bundle;
using table::Content;
using table::Key;

job::Tensors describe(const std::vector<Embedding>& embeddings) {
  job::Tensors tables;
  for (const Embedding& each : embeddings) {
    job::TableSpec spec{.on_aggregator = each.placement == Embedding::Placement::aggregator,
                        .local = each.local,
                        .deviation = each.deviation,
                        .optimizer = each.optimizer,
                        .settings = each.settings,
                        .max_rows = each.max_rows,
                        .by_frequency = each.keep == Embedding::Keep::frequent};
    if (!each.schedule.empty()) {
      auto& points = spec.schedule.emplace();
      for (const auto& [round, factor] : each.schedule) points.push_back({round, factor});
    }
    if (spec.optimizer.empty()) {
      spec.optimizer = "adagrad";
      spec.settings.emplace("lr", 0.05);
    }
    if (!job::fault_in(spec)) job::add_defaults(spec);
    tables.push_back({.name = each.name, .shape = {each.dim}, .kind = "table", .table = spec});
  }
  return tables;
}

Embeddings::Embeddings(const table::Schema& schema, const std::vector<Embedding>& declared)
    : schema_(schema) {
  for (const Embedding& each : declared)
    tables_.push_back(std::ranges::find(schema.forms, each.name, &table::Form::name) - schema.forms.begin());
}

std::size_t Embeddings::table_for(std::size_t embedding, std::size_t keys, std::size_t numbers) const {
  if (embedding >= tables_.size())
    throw InputError(fmt::format("there is no embedding {}; the model has {}", embedding, tables_.size()));
  const table::Form& form = schema_.forms[tables_[embedding]];
  if (keys > UINT32_MAX || numbers != keys * form.dim) {
    throw InputError(fmt::format("table {} was given {} for {}; expected {} for each of fewer than 2^32",
                                 quote(form.name), counted(numbers, "number"), counted(keys, "key"),
                                 form.dim));
  }
  return tables_[embedding];
}

const table::Unique& Embeddings::unique(std::size_t table, std::span<const Key> keys) {
  Batch& last = last_batches_[table];
  if (!std::ranges::equal(last.keys, keys)) last = {{keys.begin(), keys.end()}, table::unique(keys)};
  return last.unique;
}

void Embeddings::look_up(std::size_t embedding, std::span<const Key> keys, std::span<float> rows,
                         const Ask& ask) {
  const std::size_t table = table_for(embedding, keys.size(), rows.size());
  const table::Form& form = schema_.forms[table];
  const auto row = [&](std::size_t i) { return rows.subspan(i * form.dim, form.dim); };
  if (const auto copy = copies_.find(table); copy != copies_.end()) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const table::RowMap::Place place = copy->second.find(keys[i]);
      if (place == table::RowMap::nowhere) {
        schema_.rules[table].initialise(keys[i], row(i));
      } else {
        tensor::copy(copy->second[place], row(i).begin());
      }
    }
    return;
  }
  if (!ask) {
    throw InputError(
        fmt::format("table {} is not in this process; look rows up in a round or in evaluate. After the last "
                    "round a table of up to {} MiB is here too, and `fedring export` gives any",
                    quote(form.name), table::most_copied_bytes >> 20U));
  }
  if (keys.empty()) return;

  const auto& [distinct, places] = unique(table, keys);
  if (!schema_.on_ring() && distinct.size() * form.dim * sizeof(float) > table::most_looked_up_bytes) {
    throw InputError(
        fmt::format("table {} was asked for more than {} GiB of distinct rows; look fewer up at a time",
                    quote(form.name), table::most_looked_up_bytes >> 30U));
  }
  const auto request = std::make_shared<Bundle>(schema_.blank(Content::keys));
  (*request)[table].keys = distinct;
  const Shared answer = ask(request);
  if (!answer) std::ranges::fill(rows, 0.F);
  for (std::size_t i = 0; answer && i < keys.size(); ++i)
    tensor::copy((*answer)[table][places[i]], row(i).begin());
}

void Embeddings::copy_all(const Ask& ask) {
  for (std::size_t table = 0; table < schema_.size(); ++table) {
    const auto request = std::make_shared<Bundle>(schema_.blank(Content::keys));
    (*request)[table].whole = true;
    const Shared answer = ask(request);
    if (!answer || !(*answer)[table].whole) continue;
    const table::Rows& rows = (*answer)[table];
    table::RowMap& copy = copies_.try_emplace(table, rows.width).first->second;
    for (std::size_t i = 0; i < rows.size(); ++i)
      tensor::copy(rows[i], copy[copy.find_or_add(rows.keys[i])].begin());
  }
}

void Embeddings::add_gradients(std::size_t embedding, std::span<const Key> keys,
                               std::span<const float> gradients) {
  const std::size_t table = table_for(embedding, keys.size(), gradients.size());
  if (added_.empty() || added_.back()[table].size() > 0) added_.push_back(schema_.blank(Content::gradient));
  added_.back()[table] = table::gradient_of(unique(table, keys), gradients, schema_.forms[table].dim);
}

Embeddings::Shared Embeddings::gradient() {
  if (schema_.size() == 0) return nullptr;
  if (sum_ && added_.empty()) return sum_;
  if (sum_ || added_.empty()) added_.insert(added_.begin(), sum_ ? *sum_ : schema_.blank(Content::gradient));
  return sum_ = std::make_shared<Bundle>(table::sum(std::exchange(added_, {})));
}

void Embeddings::clear() {
  added_.clear();
  sum_.reset();
}

}  // namespace fedring::trainer
