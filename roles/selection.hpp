// Which rings take part in a round, if the job does not want all.
#pragma once

#include <set>

#include "roles/commits.hpp"

namespace fedring::roles::aggregator {

/// The rings stand in an order that follows from the job's seed and the round, and the first ones are taken.
/// One that has gone without a commit is replaced by the next.
class Selection {
 public:
  explicit Selection(const job::Job& job) : job_(job) {}

  void begin(const Basis& basis);
  /// Given the rings that have members or have committed. Returns those that it has added.
  std::vector<RingId> fill(const std::set<RingId>& present);

  [[nodiscard]] bool is_partial() const { return partial_; }
  [[nodiscard]] bool has(const RingId& ring) const { return !partial_ || chosen_.contains(ring); }

 private:
  const job::Job& job_;
  Round round_;
  bool partial_ = false;
  std::set<RingId> chosen_;
};

}  // namespace fedring::roles::aggregator
