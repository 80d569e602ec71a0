// Which rings are at work, and on which round's model. Mostly that is all of them, on the open round's. A job
// may select some, and in the asynchronous mode a ring goes on with its round while later ones open.
#pragma once

#include <functional>
#include <set>

#include "job/tier.hpp"
#include "roles/commits.hpp"

namespace fedring::roles::aggregator {

/// The rings stand in an order that follows from the job's seed and the round, and the first ones are taken.
/// One that has gone without a commit is replaced by the next.
class Selection {
 public:
  explicit Selection(const job::Tier& tier) : role_(tier.role()), seed_(tier.job().seed) {}

  /// Those that are `working` may go on if the job allows it. Returns the ones that are too far behind.
  std::vector<RingId> begin(const Basis& basis, const std::function<bool(const RingId&)>& working);
  /// Given the rings that have members or have committed. Returns those that it has added.
  std::vector<RingId> fill(const std::set<RingId>& present, std::size_t quorum);
  void release(const RingId& ring) { chosen_.erase(ring); }

  /// Whether rings take part only by invitation.
  [[nodiscard]] bool is_partial() const { return partial_; }
  /// What the ring's commit has to start from. Nothing if it is not to make one.
  [[nodiscard]] std::optional<Basis> basis_of(const RingId& ring) const;
  [[nodiscard]] bool is_behind(const RingId& ring) const { return basis_of(ring).value_or(open_) != open_; }
  /// The rounds of those that are.
  [[nodiscard]] std::vector<Round> under_way() const;

 private:
  const job::AggregatorRole& role_;
  std::uint64_t seed_;
  Basis open_;
  bool partial_ = false;
  std::map<RingId, Basis> chosen_;
};

}  // namespace fedring::roles::aggregator
