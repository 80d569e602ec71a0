// Turns the noisy sums that a job has released into an epsilon, by Rényi differential privacy (Mironov 2017).
//
// Two runs are neighbours if one site's deltas are all 0 in one of them. Selecting sites earns no discount,
// since the hub knows whom it has selected.
#pragma once

#include "job/job.hpp"

namespace fedring::job {

/// What has been spent. Its Rényi divergence of the order alpha is alpha times `rho`.
struct Spending {
  std::uint64_t sums = 0;
  double rho = 0;

  [[nodiscard]] Spending plus(const SiteDp& dp, std::uint64_t more_sums) const;
  /// The best bound over the whole orders from 2 to 256, by the conversion of Balle and others (2020).
  [[nodiscard]] double epsilon(double delta) const;
  [[nodiscard]] bool is_within(const SiteDp& dp) const {
    return !dp.max_epsilon || epsilon(dp.delta) <= *dp.max_epsilon;
  }
};

/// How many of `rounds` fit into the budget.
std::uint64_t affordable_rounds(const SiteDp& dp, std::uint64_t rounds);

/// The number by which the noisy sum is divided. It is fixed, so that it does not depend on who took part.
std::size_t divisor_of(const Job& job);

}  // namespace fedring::job
