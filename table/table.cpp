#include "table/table.hpp"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <utility>

#include "tensor/hash.hpp"
#include "tensor/update.hpp"

namespace fedring::table {
namespace {

/// Eviction reads the whole table, so it makes this much room at a time.
constexpr std::uint64_t room_made_one_in = 16;

std::uint64_t hash_of(Key key, std::span<const float> row, std::uint64_t seed) {
  if (Usage::of(row).steps == 0) return 0;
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
    found.whole = size() * owners * form_.dim * sizeof(float) <= most_copied_bytes;
    if (found.whole)
      settled_.for_each(~Partitions(), [&](Key key, const float* row) { found.add(key, row); });
    return found;
  }
  std::vector<float*> rows(request.size());
  draft_.find(request.keys, rows);
  settled_.find(request.keys, rows);
  found.keys = request.keys;
  found.words.resize(request.size() * form_.dim);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != nullptr) {
      std::copy_n(rows[i], form_.dim, found[i].begin());
    } else {
      rules_.initialise(request.keys[i], found[i]);
    }
  }
  return found;
}

std::vector<float*> Table::drafts_of(std::span<const Key> keys) {
  std::vector<float*> drafts(keys.size());
  draft_.find(keys, drafts);
  std::vector<float*> sources = drafts;
  settled_.find(keys, sources);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (drafts[i] != nullptr) continue;
    const std::span row(drafts[i] = draft_.find_or_add(keys[i]), width_);
    if (sources[i] != nullptr) {
      std::copy_n(sources[i], width_, row.begin());
    } else {
      std::ranges::fill(row, 0.F);
      rules_.initialise(keys[i], row.first(form_.dim));
    }
  }
  return drafts;
}

void Table::step(const Rows& gradient, std::uint64_t clock) {
  const std::vector<float*> drafts = drafts_of(gradient.keys);
  const std::size_t dim = form_.dim;
  const auto update_all = [&](const auto& optimizer) {
    for (std::size_t i = 0; i < drafts.size(); ++i) {
      const std::span row(drafts[i], width_);
      Usage usage = Usage::of(row);
      usage.steps += usage.steps < UINT32_MAX ? 1 : 0;
      const auto uses = static_cast<std::uint64_t>(std::clamp(gradient[i][dim], 0.F, 1e18F));
      usage.score = rules_.spec.by_frequency ? usage.score + uses : clock;
      usage.put_into(row);

      const auto plane = [&](std::size_t number) -> tensor::Moving {
        if (number > form_.slots.size()) return {};
        const tensor::Out bytes = std::as_writable_bytes(row.subspan(number * dim, dim));
        return {bytes, bytes};
      };
      tensor::update_as<float>(
          optimizer,
          {Dtype::f32, usage.steps, std::as_bytes(gradient[i].first(dim)), plane(0), {plane(1), plane(2)}});
    }
  };
  std::visit(update_all, optimizer_);
}

void Table::average(std::span<const Bundle> commits, std::span<const double> weights, std::size_t table) {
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

  const std::vector<float*> drafts = drafts_of(keys);
  std::vector<std::uint64_t> scores_before;
  for (float* draft : drafts) {
    scores_before.push_back(Usage::of({draft, width_}).score);
    std::fill_n(draft, form_.numbers(), 0.F);
  }
  for_each_term([&](std::size_t place, std::span<const float> term, double weight) {
    const std::span row(drafts[place], width_);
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
  rows.words.reserve(draft_.size() * width_);
  draft_.for_each(~Partitions(), [&](Key key, const float* row) {
    if (tensor::all_finite(Dtype::f32, std::as_bytes(std::span(row, form_.numbers())))) rows.add(key, row);
  });
  return rows;
}

void Table::evict(Rows& changes, std::size_t owner, std::size_t owners) const {
  const std::uint64_t in_all = rules_.spec.max_rows;
  if (in_all == 0) return;
  const std::uint64_t most = in_all / owners + (owner < in_all % owners ? 1 : 0);
  const auto is_new = [this](Key key) { return settled_.find(key) == nullptr; };
  if (size() + std::ranges::count_if(changes.keys, is_new) <= most) return;

  boost::unordered_flat_map<Key, std::size_t> changed(changes.size());
  std::vector<std::pair<std::uint64_t, Key>> scores;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    changed[changes.keys[i]] = i;
    scores.emplace_back(Usage::of(changes[i]).score, changes.keys[i]);
  }
  settled_.for_each(~Partitions(), [&](Key key, const float* row) {
    if (!changed.contains(key)) scores.emplace_back(Usage::of({row, width_}).score, key);
  });
  const std::size_t evicted = scores.size() - (most - most / room_made_one_in);
  std::ranges::nth_element(scores, scores.begin() + static_cast<std::ptrdiff_t>(evicted));

  const std::vector<float> tombstone(width_);
  for (const auto& [score, key] : std::span(scores).first(evicted)) {
    const auto found = changed.find(key);
    found == changed.end() ? changes.add(key, tombstone.data()) : Usage{}.put_into(changes[found->second]);
  }
}

void Table::store(const Rows& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (Usage::of(rows[i]).steps == 0) {
      settled_.erase(rows.keys[i]);
    } else {
      std::ranges::copy(rows[i], settled_.find_or_add(rows.keys[i]));
    }
  }
}

void Table::drop(const Partitions& partitions) {
  settled_.erase(partitions);
  draft_.erase(partitions);
}

Rows Table::rows_in(const Partitions& partitions) const {
  Rows rows{.width = width_, .whole = true};
  settled_.for_each(partitions, [&](Key key, const float* row) { rows.add(key, row); });
  return rows;
}

Rows Table::rows_of(std::span<const Key> keys) const {
  std::vector<float*> found(keys.size());
  settled_.find(keys, found);
  const std::vector<float> tombstone(width_);
  Rows rows{width_};
  rows.words.reserve(keys.size() * width_);
  for (std::size_t i = 0; i < keys.size(); ++i)
    rows.add(keys[i], found[i] != nullptr ? found[i] : tombstone.data());
  return rows;
}

std::uint64_t Table::hash_change(const Rows& rows) const {
  std::uint64_t change = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    change += hash_of(rows.keys[i], rows[i], rules_.seed);
    if (const float* before = settled_.find(rows.keys[i]))
      change -= hash_of(rows.keys[i], {before, width_}, rules_.seed);
  }
  return change;
}

std::vector<Table> tables_of(const Schema& schema) {
  std::vector<Table> tables;
  tables.reserve(schema.size());
  for (std::size_t i = 0; i < schema.size(); ++i) tables.emplace_back(schema.forms[i], schema.rules[i]);
  return tables;
}

Rows gradient_of(std::span<const Key> keys, std::span<const float> numbers, std::size_t dim) {
  auto [distinct, places] = unique(keys);
  Rows gradient{.width = dim + 1, .keys = std::move(distinct)};
  gradient.words.resize(gradient.size() * gradient.width);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::span<float> row = gradient[places[i]];
    add_scaled(row.first(dim), &numbers[i * dim], 1);
    ++row.back();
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
