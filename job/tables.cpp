#include "job/tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/mp11/algorithm.hpp>
#include <cassert>
#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

constexpr Range deviations{0, 1e6};
constexpr Range factors{0, 1e6};
constexpr std::string_view hex_digits = "0123456789abcdef";

Keys keys_of(RowOptimizer& optimizer) {
  return std::visit([](auto& chosen) { return chosen.keys(); }, optimizer);
}

std::optional<std::string> fault_in_optimizer(const TableSpec& table) {
  std::vector<std::string> names;
  boost::mp11::mp_for_each<RowOptimizer>([&](const auto& each) { names.emplace_back(each.name); });
  if (std::ranges::count(names, table.optimizer) == 0)
    return fmt::format("has the optimizer {}; {}", quote(table.optimizer),
                       suggestion(table.optimizer, names));

  RowOptimizer optimizer = optimizer_of(table);
  std::vector<std::string> known;
  for (const Key& key : keys_of(optimizer)) {
    known.emplace_back(key.name);
    if (!key.range.contains(key.value))
      return fmt::format("has the optimizer's {} at {}; expected {}", key.name, key.value, key.range.text());
  }
  for (const auto& [key, value] : table.settings) {
    if (std::ranges::count(known, key) == 0)
      return fmt::format("gives {} the unknown key {}; {}", table.optimizer, quote(key),
                         suggestion(key, known));
  }
  return std::nullopt;
}

std::optional<std::string> fault_in_schedule(const std::vector<SchedulePoint>& points) {
  if (points.empty() || points.size() > longest_schedule)
    return fmt::format("has a schedule of {}; expected 1 to {}", counted(points.size(), "point"),
                       longest_schedule);
  for (std::uint64_t last = 0; const auto& [round, factor] : points) {
    if (round <= std::exchange(last, round)) return "has a schedule whose rounds do not rise from 1";
    if (!factors.contains(factor))
      return fmt::format("has a factor of {} in its schedule; expected {}", factor, factors.text());
  }
  return std::nullopt;
}

}  // namespace

std::string text_of(const Partitions& partitions) {
  std::string text;
  for (Partitions rest = partitions; rest.any(); rest >>= 4)
    text += hex_digits[(rest & Partitions(0xF)).to_ulong()];
  return text;
}

std::optional<Partitions> parse_partitions(std::string_view text) {
  if (text.size() > partition_count / 4 || text.find_first_not_of(hex_digits) != std::string_view::npos)
    return std::nullopt;
  Partitions partitions;
  for (std::size_t i = 0; i < text.size(); ++i) partitions |= Partitions(hex_digits.find(text[i])) << (4 * i);
  return partitions;
}

std::optional<std::string> fault_in(const TableSpec& table) {
  if (!deviations.contains(table.deviation))
    return fmt::format("has a standard deviation of {}; expected {}", table.deviation, deviations.text());
  if (table.local && table.on_aggregator) return "is local, so it cannot be placed on the aggregator";
  if (table.by_frequency && table.max_rows == 0) return "evicts by frequency, and has no max_rows";
  if (auto fault = table.schedule ? fault_in_schedule(*table.schedule) : std::nullopt) return fault;
  return fault_in_optimizer(table);
}

std::optional<std::string> fault_in(const TableSpec& table, const Job& job, const TrainerId& trainer) {
  if (!job.middles.empty()) return "cannot pass through middle aggregators; give the job one tier";
  if (job.aggregator.asynchronous) return R"(needs synchronous rounds; remove "mode": "async")";
  if (job.aggregator.best) return R"(would be missing from best.safetensors; remove "best" from the job)";
  if (table.on_aggregator && !job.steps)
    return R"(is placed on the aggregator, which takes "sync": "gradients" on the uplink)";
  if (!table.on_aggregator && job.steps)
    return "is placed on the ring, and the uplink syncs gradients; place it on the aggregator";
  // The site keeps a file for each round since the last checkpoint, and opens them all.
  if (constexpr std::uint64_t most_unsaved = 100; table.local && job.checkpoint_every > most_unsaved)
    return fmt::format("is local, which takes a checkpoint_every of at most {}", most_unsaved);
  assert(job.role_in(trainer.realm) != nullptr);
  const TrainerRole& role = *job.role_in(trainer.realm);
  const bool has_peers = trainer.index > 0 || role.realms.at(trainer.realm) > 1;
  if (!table.on_aggregator && role.ring == Sync::weights && has_peers)
    return R"(is shared by the ring's members, which takes "sync": "gradients" on the ring)";
  return std::nullopt;
}

RowOptimizer optimizer_of(const TableSpec& table) {
  RowOptimizer optimizer;
  boost::mp11::mp_for_each<RowOptimizer>([&](const auto& each) {
    if (table.optimizer == each.name) optimizer = each;
  });
  for (const Key& key : keys_of(optimizer)) {
    if (const auto given = table.settings.find(key.name); given != table.settings.end())
      key.value = given->second;
  }
  return optimizer;
}

double rate_factor(const TableSpec& table, std::uint64_t round) {
  if (!table.schedule) return 1;
  const std::vector<SchedulePoint>& points = *table.schedule;
  const auto next = std::ranges::upper_bound(points, round, {}, &SchedulePoint::round);
  if (next == points.begin()) return next->factor;
  const SchedulePoint& last = *std::prev(next);
  if (next == points.end()) return last.factor;
  const double share =
      static_cast<double>(round - last.round) / static_cast<double>(next->round - last.round);
  return last.factor + share * (next->factor - last.factor);
}

void add_defaults(TableSpec& table) {
  RowOptimizer optimizer = optimizer_of(table);
  for (const Key& key : keys_of(optimizer)) table.settings[key.name] = key.value;
}

std::string describe(const TableSpec& table) {
  std::string text =
      fmt::format("{}on the {}, std {}, {}", table.local ? "local, " : "",
                  table.on_aggregator ? "aggregator" : "ring", table.deviation, table.optimizer);
  for (const auto& [key, value] : table.settings) text += fmt::format(" {}={}", key, value);
  for (const auto& [round, factor] : table.schedule.value_or(std::vector<SchedulePoint>{}))
    text += fmt::format(", lr times {} in round {}", factor, round);
  if (table.max_rows > 0)
    text += fmt::format(", {} rows by {}", table.max_rows, table.by_frequency ? "frequency" : "recency");
  return text;
}

}  // namespace fedring::job
