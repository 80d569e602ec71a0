#include "roles/secure/encoding.hpp"

#include <fmt/core.h>

#include <cmath>

#include "diagnostics/wording.hpp"
#include "job/accountant.hpp"

namespace fedring::roles::secure {
namespace {

constexpr int fraction_bits = 96;
constexpr int word_bits = 64;
constexpr double largest_summand = 0x1p80;  // It leaves room for the sum over a job's most trainers.
constexpr std::size_t most_masked_numbers = std::size_t{1} << 15U;

double power_of_two_above(double largest) {
  return largest == 0 ? 0 : std::exp2(std::clamp(std::ilogb(largest) + 1, -900, 1023));
}

/// The sum of the sites' noises is enough for the others even if one site takes its own out again.
double deviation_at_a_site(const job::SiteDp& dp, const Announcements& roster) {
  return dp.noise * dp.clip / std::sqrt(static_cast<double>(roster.size() - 1));
}

double total_samples(const Announcements& roster) {
  double total = 0;
  for (const Announcement& each : roster) total += static_cast<double>(each.samples);
  return total;
}

/// What `largest_sum` stands for. A word has room for twice that, which 20 deviations of noise would not
/// fill.
Magnitudes range_of(const job::Job& job, const Announcements& roster) {
  const auto sites = static_cast<double>(roster.size());
  if (const auto& dp = job.privacy.site_dp)
    return {sites * dp->clip + 10 * std::sqrt(sites) * deviation_at_a_site(*dp, roster), 1};
  Magnitudes range;
  const double total = total_samples(roster);
  for (const Announcement& each : roster) {
    range.parameters += static_cast<double>(each.samples) / total * each.bounds.parameters;
    range.buffers += static_cast<double>(each.samples) / total * each.bounds.buffers;
  }
  return {range.parameters > 0 ? range.parameters : 1, range.buffers > 0 ? range.buffers : 1};
}

std::map<std::string, Counts::Kind> metrics_of(const Announcements& roster, std::size_t threshold) {
  std::map<std::pair<std::string, Counts::Kind>, std::size_t> sites;
  std::map<std::string, Counts::Kind> kept;
  for (const Announcement& each : roster) {
    for (const auto& metric : each.metrics) {
      if (++sites[metric] == threshold && kept.size() < most_masked_metrics) kept.insert(metric);
    }
  }
  return kept;
}

void negate(std::span<std::uint64_t> number) {
  bool carry = true;
  for (std::uint64_t& word : number) carry = __builtin_add_overflow(~word, carry ? 1U : 0U, &word);
}

}  // namespace

Magnitudes bounds_of(const job::Job& job, const Magnitudes& largest) {
  if (job.privacy.site_dp) return {job.privacy.site_dp->clip};
  return {power_of_two_above(largest.parameters), power_of_two_above(largest.buffers)};
}

Masking scaled(Masking masking, const job::Job& job, const Announcements& roster, std::uint64_t samples) {
  const std::optional<job::SiteDp>& dp = job.privacy.site_dp;
  const double weight = dp ? 1 : static_cast<double>(samples) / total_samples(roster);
  const Magnitudes range = range_of(job, roster);
  masking.factors = {weight * (largest_sum / range.parameters), weight * (largest_sum / range.buffers)};
  if (dp) masking.noise.deviation = masking.factors.parameters * deviation_at_a_site(*dp, roster);
  return masking;
}

Unmasking unmasking_of(const job::Job& job, const Announcements& roster, std::vector<MaskKey> seeds) {
  const double divisor = largest_sum * static_cast<double>(job.privacy.site_dp ? job::divisor_of(job) : 1);
  const Magnitudes range = range_of(job, roster);
  return {{range.parameters / divisor, range.buffers / divisor},
          std::move(seeds),
          job.sends_masked_sums() ? std::get<job::FedAvg>(job.aggregator.optimizer).lr : 0};
}

std::optional<std::string> fault_in_masked(const PooledMetrics& metrics) {
  if (metrics.size() > most_masked_metrics)
    return fmt::format("it has {} pooled metrics, and at most {} can be masked", metrics.size(),
                       most_masked_metrics);
  for (const auto& [name, counts] : metrics) {
    if (counts.dense().empty())
      return fmt::format("metric {} has over {} classes, which cannot be masked", quote(name),
                         most_classes_in_a_matrix);
  }
  return std::nullopt;
}

Words words_of(const PooledMetrics& own, const Announcements& roster, std::size_t threshold) {
  Words words;
  for (const auto& [name, kind] : metrics_of(roster, threshold)) {
    Words dense = own.contains(name) && own.at(name).kind == kind ? own.at(name).dense() : Words{};
    dense.resize(Counts::dense_size);
    words.insert(words.end(), dense.begin(), dense.end());
  }
  return words;
}

PooledMetrics metrics_in(const Words& sum, const Announcements& roster, std::size_t threshold) {
  const std::map<std::string, Counts::Kind> kinds = metrics_of(roster, threshold);
  PooledMetrics metrics;
  if (sum.size() != kinds.size() * Counts::dense_size) return {};
  for (const auto& [name, kind] : kinds) {
    Counts counts = Counts::of_dense(
        kind, std::span(sum).subspan(metrics.size() * Counts::dense_size, Counts::dense_size));
    if (!counts.is_valid()) return {};
    metrics.emplace(name, std::move(counts));
  }
  return metrics;
}

std::optional<std::string> fault_in_masked(const Arrays& arrays) {
  std::size_t count = 0;
  for (const auto& [name, array] : arrays) {
    count += array.values.size();
    if (std::ranges::any_of(array.values, [](double each) { return std::abs(each) >= largest_summand; }))
      return fmt::format("{} has a number of {:.2g} or more, which cannot be masked", quote(name),
                         largest_summand);
  }
  if (count > most_masked_numbers)
    return fmt::format("it has {} numbers, and at most {} can be masked", count, most_masked_numbers);
  return std::nullopt;
}

Words words_of(const Arrays& arrays) {
  Words words;
  for (const auto& [name, array] : arrays) {
    for (const double value : array.values) {
      std::array<std::uint64_t, words_in_a_summand> number{};
      double rest = std::round(std::ldexp(std::abs(value), fraction_bits));
      for (std::uint64_t& word : number) {
        word = static_cast<std::uint64_t>(std::fmod(rest, 0x1p64));
        rest = std::floor(std::ldexp(rest, -word_bits));
      }
      if (value < 0) negate(number);
      words.insert(words.end(), number.begin(), number.end());
    }
  }
  return words;
}

bool read_words(const Words& sum, Arrays& shapes) {
  std::span rest(sum);
  for (auto& [name, array] : shapes) {
    if (rest.size() < array.values.size() * words_in_a_summand) return false;
    for (double& value : array.values) {
      std::array<std::uint64_t, words_in_a_summand> number{};
      std::ranges::copy(rest.first(number.size()), number.begin());
      rest = rest.subspan(number.size());
      const bool is_negative = static_cast<std::int64_t>(number.back()) < 0;
      if (is_negative) negate(number);
      long double magnitude = 0;
      std::ranges::reverse(number);
      for (const std::uint64_t word : number) magnitude = std::ldexp(magnitude, word_bits) + word;
      value = static_cast<double>(std::ldexp(is_negative ? -magnitude : magnitude, -fraction_bits));
    }
  }
  return rest.empty();
}

}  // namespace fedring::roles::secure
