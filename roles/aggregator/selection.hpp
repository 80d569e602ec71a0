// Which rings are at work, and on which round's model. Mostly that is all of them, on the open round's. A job
// may select some, and in the asynchronous mode a ring goes on with its round while later ones open.
#pragma once

#include <functional>
#include <set>

#include "job/tier.hpp"
#include "roles/aggregator/commits.hpp"

namespace fedring::roles::aggregator {

/// The rings stand in an order that follows from the job's seed and the round, and the first ones are taken.
/// One that has gone without a commit is replaced by the next.
class Selection {
 public:
  /// Without a `selector`, all rings take part. `max_staleness` is the round policy's.
  Selection(std::optional<job::Selector> selector, std::optional<std::uint64_t> max_staleness,
            std::uint64_t seed)
      : selector_(selector), max_staleness_(max_staleness), seed_(seed) {}

  /// Those that are `working` may go on if the job allows it. Returns the ones that are too far behind.
  std::vector<RingId> begin(const BaseVersion& base_version,
                            const std::function<bool(const RingId&)>& working);
  /// Given the rings that have members or have committed. Returns those that it has added.
  std::vector<RingId> fill(const std::set<RingId>& present, std::size_t quorum);
  void release(const RingId& ring) { chosen_.erase(ring); }

  /// Whether rings take part only by invitation.
  [[nodiscard]] bool is_partial() const { return partial_; }
  /// What the ring's commit has to start from. Nothing if it is not to make one.
  [[nodiscard]] std::optional<BaseVersion> base_version_of(const RingId& ring) const;
  [[nodiscard]] bool is_behind(const RingId& ring) const {
    return base_version_of(ring).value_or(open_) != open_;
  }
  /// The rounds of those that are.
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
