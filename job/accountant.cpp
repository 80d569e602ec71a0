#include "job/accountant.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fedring::job {

Spending Spending::plus(const SiteDp& dp, std::uint64_t more_sums) const {
  return {sums + more_sums, rho + static_cast<double>(more_sums) / (2 * dp.noise * dp.noise)};
}

double Spending::epsilon(double delta) const {
  constexpr int highest_order = 256;
  if (sums == 0) return 0;
  double least = std::numeric_limits<double>::infinity();
  for (int order = 2; order <= highest_order; ++order) {
    const double alpha = order;
    least = std::min(least, alpha * rho + std::log1p(-1 / alpha) - std::log(delta * alpha) / (alpha - 1));
  }
  return std::max(least, 0.0);
}

std::uint64_t affordable_rounds(const SiteDp& dp, std::uint64_t rounds) {
  std::uint64_t fewest = 0;
  while (fewest < rounds) {
    const std::uint64_t middle = fewest + (rounds - fewest + 1) / 2;
    Spending{}.plus(dp, middle).is_within(dp) ? fewest = middle : rounds = middle - 1;
  }
  return fewest;
}

std::size_t divisor_of(const Job& job) {
  const AggregatorRole& role = job.aggregator;
  const std::size_t sites = job.realms().size();
  return role.target.value_or(role.select ? role.select->of(sites) : sites);
}

}  // namespace fedring::job
