#include "table/table.hpp"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cassert>
#include <utility>

#include "table/optimizer.hpp"
#include "tensor/copy.hpp"
#include "tensor/hash.hpp"

namespace fedring::table {
namespace {

/// Eviction reads the whole table, so it frees a sixteenth of the rows allowed at a time.
constexpr std::uint64_t eviction_divisor = 16;

std::uint64_t hash_of(Key key, std::span<const float> row, std::uint64_t seed) {
  if (Usage::of(row).is_tombstone()) return 0;
  return scramble(tensor::hash(std::as_bytes(row)) ^ scramble(seed ^ std::bit_cast<std::uint64_t>(key)));
}

void add_scaled(std::span<float> sum, const float* term, float weight) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * term[i];
}

}  // namespace

Table::Table(Form form, Rules rules) : form_(std::move(form)), rules_(std::move(rules)) {}

Rows Table::look_up(const Rows& request, std::size_t owners) const {
  Rows found = blank(form_, Content::values);
  if (request.whole) {
    const std::size_t slack = owners == 1 ? 1 : 2;  // Owners' shares are uneven.
    found.whole = size() * owners * form_.dim * sizeof(float) <= slack * most_copied_bytes;
    if (found.whole) rows_.for_each(~Partitions(), [&](Key key, const float* row) { found.add(key, row); });
    return found;
  }
  const std::vector<Place> places = rows_.find(request.keys);
  std::vector<float> initial_values(form_.dim);
  found.reserve(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    rows_.prefetch_ahead(places, i, form_.dim);
    if (places[i] == RowMap::nowhere) rules_.initialise(request.keys[i], initial_values);
    found.add(request.keys[i],
              places[i] == RowMap::nowhere ? initial_values.data() : rows_[places[i]].data());
  }
  return found;
}

std::span<float> Table::make_dirty(Key key, Place place) {
  const bool is_new = place == RowMap::nowhere;
  if (is_new) place = rows_.find_or_add(key);
  const std::span<float> row = rows_[place];
  if (place >= is_dirty_.size()) is_dirty_.resize(std::size_t{place} + 1);
  if (is_dirty_[place]) return row;
  is_dirty_[place] = true;
  dirty_.push_back({key, place, is_new});
  if (is_new) {
    std::ranges::fill(row, 0.F);
    rules_.initialise(key, row.first(form_.dim));
  } else {
    replaced_.insert(replaced_.end(), row.begin(), row.end());
  }
  return row;
}

void Table::discard() {
  const float* before = replaced_.data();
  for (const auto& [key, place, is_new] : dirty_) {
    is_dirty_[place] = false;
    if (is_new) {
      rows_.erase(key);
    } else {
      std::copy_n(std::exchange(before, before + width_), width_, rows_[place].begin());
    }
  }
  dirty_.clear();
  replaced_.clear();
}

void Table::drop(const Partitions& partitions) {
  std::size_t read = 0;
  std::size_t kept = 0;
  std::erase_if(dirty_, [&](const DirtyRow& row) {
    const bool goes = partitions[partition_of(row.key)];
    is_dirty_[row.place] = !goes;
    if (row.is_new) return goes;
    if (!goes && kept != read) std::copy_n(&replaced_[read], width_, &replaced_[kept]);
    read += width_;
    kept += goes ? 0 : width_;
    return goes;
  });
  replaced_.resize(kept);
  rows_.erase(partitions);
}

void Table::step(const Rows& gradient, std::uint64_t clock) {
  const std::vector<Place> places = rows_.find(gradient.keys);
  job::RowOptimizer optimizer = optimizer_;
  std::visit([&](auto& chosen) { chosen.lr *= job::rate_factor(rules_.spec, round_at(clock)); }, optimizer);
  for (std::size_t i = 0; i < places.size(); ++i) {
    rows_.prefetch_ahead(places, i, width_);
    const std::span<float> row = make_dirty(gradient.keys[i], places[i]);
    Usage usage = Usage::of(row);
    usage.steps += usage.steps < UINT32_MAX ? 1 : 0;
    const auto uses = static_cast<std::uint64_t>(std::clamp(gradient[i].back(), 0.F, 1e18F));
    usage.score = rules_.spec.by_frequency ? usage.score + uses : clock;
    usage.put_into(row);
    optimize(optimizer, row.first(form_.numbers()), gradient[i].first(form_.dim), usage.steps);
  }
}

void Table::average(std::span<const Bundle> commits, std::span<const double> weights, std::size_t table) {
  assert(commits.size() == weights.size());
  const auto [keys, places] = unique(commits, table);
  const auto for_each_term = [&, &at = places](const auto& visit) {
    auto place = at.begin();
    for (std::size_t commit = 0; commit < commits.size(); ++commit) {
      const Rows& rows = commits[commit][table];
      for (std::size_t i = 0; i < rows.size(); ++i) visit(*place++, rows[i], weights[commit]);
    }
  };
  std::vector<double> totals(keys.size());
  for_each_term([&](std::size_t place, std::span<const float>, double weight) { totals[place] += weight; });

  const std::vector<Place> found = rows_.find(keys);
  std::vector<std::span<float>> means;
  std::vector<std::uint64_t> scores_before;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    rows_.prefetch_ahead(found, i, width_);
    const std::span<float> row = means.emplace_back(make_dirty(keys[i], found[i]));
    scores_before.push_back(Usage::of(row).score);
    std::ranges::fill(row.first(form_.numbers()), 0.F);
  }
  for_each_term([&](std::size_t place, std::span<const float> term, double weight) {
    const std::span<float> row = means[place];
    add_scaled(row.first(form_.numbers()), term.data(), static_cast<float>(weight / totals[place]));
    const Usage so_far = Usage::of(row);
    const Usage own = Usage::of(term);
    const std::uint64_t score = rules_.spec.by_frequency ? so_far.score + (own.score - scores_before[place])
                                                         : std::max(so_far.score, own.score);
    Usage{std::max(so_far.steps, own.steps), score}.put_into(row);
  });
}

Rows Table::changes() const {
  Rows rows = blank(form_, Content::stored);
  rows.reserve(dirty_.size());
  std::vector<Place> places(dirty_.size());
  std::ranges::transform(dirty_, places.begin(), &DirtyRow::place);
  for (std::size_t i = 0; i < places.size(); ++i) {
    rows_.prefetch_ahead(places, i, width_);
    if (is_finite(rows_[places[i]].first(form_.numbers()))) rows.add(dirty_[i].key, rows_[places[i]].data());
  }
  return rows;
}

void Table::evict(Rows& changes, std::size_t owner, std::size_t owners) const {
  const std::uint64_t in_all = rules_.spec.max_rows;
  if (in_all == 0) return;
  const std::uint64_t most = in_all / owners + (owner < in_all % owners ? 1 : 0);
  if (size() <= most) return;

  boost::unordered_flat_map<Key, std::size_t> changed(changes.size());
  for (std::size_t i = 0; i < changes.size(); ++i) changed[changes.keys[i]] = i;
  std::vector<std::pair<std::uint64_t, Key>> scores;
  scores.reserve(size());
  rows_.for_each(~Partitions(), [&](Key key, const float* row) {
    scores.emplace_back(Usage::of({row, width_}).score, key);
  });
  const std::size_t evicted = scores.size() - (most - most / eviction_divisor);
  std::ranges::nth_element(scores, scores.begin() + static_cast<std::ptrdiff_t>(evicted));

  const std::vector<float> tombstone(width_);
  for (const auto& [score, key] : std::span(scores).first(evicted)) {
    const auto found = changed.find(key);
    found == changed.end() ? changes.add(key, tombstone.data()) : Usage{}.put_into(changes[found->second]);
  }
}

void Table::store(const Rows& rows) {
  const std::vector<Place> places = rows_.find(rows.keys);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows_.prefetch_ahead(places, i, width_);
    if (Usage::of(rows[i]).is_tombstone()) {
      rows_.erase(rows.keys[i]);
    } else {
      tensor::copy(rows[i], rows_[rows_.find_or_add(rows.keys[i])].begin());
    }
  }
}

Rows Table::rows_in(const Partitions& partitions) const {
  Rows rows{.width = width_, .whole = true};
  rows_.for_each(partitions, [&](Key key, const float* row) { rows.add(key, row); });
  return rows;
}

Rows Table::rows_of(std::span<const Key> keys) const {
  const std::vector<Place> places = rows_.find(keys);
  const std::vector<float> tombstone(width_);
  Rows rows{width_};
  rows.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    rows_.prefetch_ahead(places, i, width_);
    rows.add(keys[i], places[i] == RowMap::nowhere ? tombstone.data() : rows_[places[i]].data());
  }
  return rows;
}

std::uint64_t Table::hash_change(const Rows& rows) const {
  const std::vector<Place> places = rows_.find(rows.keys);
  std::uint64_t change = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows_.prefetch_ahead(places, i, width_);
    change += hash_of(rows.keys[i], rows[i], rules_.seed);
    if (places[i] != RowMap::nowhere) change -= hash_of(rows.keys[i], rows_[places[i]], rules_.seed);
  }
  return change;
}

std::vector<Table> tables_of(const Schema& schema) {
  std::vector<Table> tables;
  tables.reserve(schema.size());
  for (std::size_t i = 0; i < schema.size(); ++i) tables.emplace_back(schema.forms[i], schema.rules[i]);
  return tables;
}

Rows gradient_of(const Unique& keys, std::span<const float> numbers, std::size_t dim) {
  const auto& [distinct, places] = keys;
  Rows gradient{.width = dim + 1, .keys = distinct};
  gradient.words.reserve(gradient.size() * gradient.width);
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::span<const float> term = numbers.subspan(i * dim, dim);
    if (places[i] * gradient.width == gradient.words.size()) {  // The key comes for the first time.
      gradient.words.insert(gradient.words.end(), term.begin(), term.end());
      gradient.words.push_back(1);
    } else {
      add_scaled(gradient[places[i]].first(dim), term.data(), 1);
      ++gradient[places[i]].back();
    }
  }
  return gradient;
}

void scale(Bundle& gradient, double weight) {
  for (Rows& rows : gradient) {
    for (std::size_t i = 0; weight != 1 && i < rows.size(); ++i) {
      for (float& number : rows[i].first(rows.width - 1)) number *= static_cast<float>(weight);
    }
  }
}

Bundle sum(std::vector<Bundle> gradients) {
  assert(!gradients.empty());
  if (gradients.size() == 1) return std::move(gradients.front());
  Bundle total = emptied(gradients.front());
  for (std::size_t table = 0; table < total.size(); ++table) {
    auto [keys, places] = unique(gradients, table);
    Rows& sums = total[table];
    sums.keys = std::move(keys);
    sums.words.resize(sums.size() * sums.width);
    auto place = places.begin();
    for (Bundle& gradient : gradients) {
      const Rows rows = std::move(gradient[table]);
      for (std::size_t i = 0; i < rows.size(); ++i) add_scaled(sums[*place++], rows[i].data(), 1);
    }
  }
  return total;
}

}  // namespace fedring::table
