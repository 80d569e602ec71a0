// Which slices of a candidate version a shard can aggregate next. A slice is *due* once it has come from
// every commit that the Aggregate order names.
#pragma once

#include <deque>
#include <span>

#include "roles/protocol/arrivals.hpp"
#include "roles/protocol/basics.hpp"

namespace fedring::roles::shard {

class DueSlices {
 public:
  /// For no candidate, so no slice is ever due.
  DueSlices() = default;

  /// `terms` has what has come of each commit. A null term is one that must not be aggregated.
  DueSlices(CandidateVersion candidate, std::span<const Arrivals* const> terms, std::size_t slices)
      : candidate_(candidate), missing_(slices) {
    for (std::size_t index = 0; index < slices; ++index) {
      for (const Arrivals* term : terms) missing_[index] += term != nullptr && term->has(index) ? 0 : 1;
      if (missing_[index] == 0) due_.push_back(index);
    }
  }

  [[nodiscard]] CandidateVersion candidate() const { return candidate_; }

  /// That slice has come from one of the terms.
  void note_arrival(std::size_t index) {
    if (--missing_.at(index) == 0) due_.push_back(index);
  }

  /// Each slice is returned once.
  std::optional<std::size_t> take() {
    if (due_.empty()) return std::nullopt;
    const std::size_t index = due_.front();
    due_.pop_front();
    return index;
  }

 private:
  CandidateVersion candidate_;
  std::vector<std::uint32_t> missing_;  // For each slice, how many of the terms have yet to send it.
  std::deque<std::size_t> due_;
};

}  // namespace fedring::roles::shard
