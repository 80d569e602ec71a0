// The commits of the open round.
//
// A commit is *pending* from its first message until every shard holds its tensors. The commit is then
// *counted*. A ring has at most one pending and one counted commit, and its first counted commit stands for
// the whole round. That is why a commit that is sent again, by the same committer or by the next, never
// counts twice. Under secure aggregation a commit has no tensors, so it stands only while its sender does.
#pragma once

#include <functional>

#include "roles/aggregator/rounds/outliers.hpp"

namespace fedring::roles::aggregator {

class RoundCommits {
 public:
  explicit RoundCommits(OutlierGuard guard) : guard_(std::move(guard)) {}

  /// Replaces the ring's pending commit. The ring must have no counted commit.
  void add_pending(const RingId& ring, PendingCommit commit);
  void drop_pending_if(const std::function<bool(const RingId&, const PendingCommit&)>& is_dropped);
  /// The rings with pending commits, beginning with the commits of the oldest round.
  [[nodiscard]] std::vector<RingId> pending_rings() const;

  /// Counts the ring's pending commit, whose summary must have come, in `round`. Returns an event for each
  /// trainer that is left out of the commit, and for each warning in it.
  std::vector<events::Event> count(const RingId& ring, const UploadReceived& upload, Round round, Time now);
  /// The ring owes a commit again.
  void uncount(const RingId& ring) { counted_.erase(ring); }
  CountedCommit& counted_of(const RingId& ring) { return counted_.at(ring); }
  void clear_counted() { counted_.clear(); }

  /// Takes the samples out of each outlier, and returns an event for each of its trainers.
  std::vector<events::Rejected> leave_out_outliers(Round round) {
    return guard_.leave_out_outliers(counted_, round);
  }
  /// For a round without a quorum, in which nothing is aggregated.
  void leave_out_all();
  /// The counted commits are being aggregated, so they become part of the outlier baseline.
  void note_aggregation() { guard_.remember(counted_); }
  /// The model that the next commits will be added to.
  void note_model(const Magnitudes& model) { guard_.note_model(model); }

  [[nodiscard]] const PendingCommits& pending() const { return pending_; }
  [[nodiscard]] const Commits& counted() const { return counted_; }
  [[nodiscard]] bool has_counted(const RingId& ring) const { return counted_.contains(ring); }
  /// How many counted commits have samples and are no outliers.
  [[nodiscard]] std::size_t usable() const { return guard_.count_passing(counted_); }
  /// Whether there is a target, and so many commits are usable. An empty commit or an outlier may be quick to
  /// make, and must not crowd out a real one.
  [[nodiscard]] bool reaches(std::optional<std::uint32_t> target) const {
    return target && counted_.size() >= *target && usable() >= *target;
  }
  [[nodiscard]] const OutlierBaseline& outlier_baseline() const { return guard_.baseline(); }

 private:
  OutlierGuard guard_;
  PendingCommits pending_;
  Commits counted_;
};

}  // namespace fedring::roles::aggregator
