// Tracks which rings are at work, and from which base version. Usually all rings work on the open round. A
// job may select only some rings, and in the asynchronous mode a ring goes on with its round while later
// rounds open.
#pragma once

#include <functional>
#include <set>

#include "job/tier.hpp"
#include "roles/aggregator/rounds/commits.hpp"

namespace fedring::roles::aggregator {

/// The rings are put in an order that follows from the job's seed and the round, and the first rings are
/// selected. A selected ring that goes away without a commit is replaced by the next in that order.
class Selection {
 public:
  /// Without a `selector`, all rings take part. `max_staleness` is the round policy's.
  Selection(std::optional<job::Selector> selector, std::optional<std::uint64_t> max_staleness,
            std::uint64_t seed)
      : selector_(selector), max_staleness_(max_staleness), seed_(seed) {}

  /// Begins a round. The rings that are still `working` on an earlier round go on with it, if the job allows
  /// that. Returns the rings that have to give up because they are too far behind.
  std::vector<RingId> begin(const BaseVersion& base_version,
                            const std::function<bool(const RingId&)>& working);
  /// Selects more of the `present` rings, which have members or have committed, until there are enough.
  /// Returns the rings that were added.
  std::vector<RingId> fill(const std::set<RingId>& present, std::size_t quorum);
  void release(const RingId& ring) { chosen_.erase(ring); }

  /// Whether rings take part only by invitation.
  [[nodiscard]] bool is_partial() const { return partial_; }
  /// The base version that the ring's commit has to start from. Empty if the ring is not selected.
  [[nodiscard]] std::optional<BaseVersion> base_version_of(const RingId& ring) const;
  [[nodiscard]] bool is_behind(const RingId& ring) const {
    return base_version_of(ring).value_or(open_) != open_;
  }
  /// The earlier rounds on which rings are still at work, in order.
  [[nodiscard]] std::vector<Round> under_way() const;

 private:
  std::optional<job::Selector> selector_;
  std::optional<std::uint64_t> max_staleness_;
  std::uint64_t seed_;
  BaseVersion open_;
  bool partial_ = false;
  std::map<RingId, BaseVersion> chosen_;
};

}  // namespace fedring::roles::aggregator
