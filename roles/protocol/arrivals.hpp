// Which slices of an upload or of a download have come.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fedring::roles {

class Arrivals {
 public:
  Arrivals() = default;
  explicit Arrivals(std::size_t count) : present_(count), missing_(count) {}

  /// For a commit of one fragment, in which the slices of all others count as having come.
  static Arrivals of_fragment(const auto& slices, std::uint64_t fragment) {
    Arrivals arrivals(slices.size());
    for (const auto& slice : slices) {
      if (slice.fragment != fragment) arrivals.add(slice.index);
    }
    return arrivals;
  }

  [[nodiscard]] std::size_t size() const { return present_.size(); }
  [[nodiscard]] bool has(std::size_t index) const { return present_[index]; }
  [[nodiscard]] bool whole() const { return missing_ == 0; }
  /// How many slices have come with no gap before them. A transfer that is cut short carries on from there.
  [[nodiscard]] std::uint64_t leading() const {
    return std::ranges::find(present_, false) - present_.begin();
  }

  /// Returns false if that slice had come already.
  bool add(std::size_t index) {
    if (present_[index]) return false;
    present_[index] = true;
    --missing_;
    return true;
  }

 private:
  std::vector<bool> present_;
  std::size_t missing_ = 0;
};

}  // namespace fedring::roles
