// Gets the sum of a round's commits under secure aggregation, once the round has all the commits that it
// wants.
//
// A commit brings only its summary, so the round's rules count it as any other. The counted commits' senders
// are then the parties of an attempt, whose messages go over their uplinks. Each masked delta is an upload of
// its own.
#pragma once

#include "roles/aggregator/membership/committer_links.hpp"
#include "roles/aggregator/rounds/commits.hpp"
#include "roles/aggregator/shards/shard_coordinator.hpp"
#include "roles/secure/collector.hpp"

namespace fedring::roles::aggregator {

class SecureRound {
 public:
  /// All that is passed by reference must outlive this object.
  SecureRound(const job::Job& job, secure::Primitives& primitives, secure::Releases& releases,
              Incarnation incarnation, const CommitterLinks& links, const ShardCoordinator& shards,
              Actions& actions)
      : job_(job),
        primitives_(primitives),
        releases_(releases),
        links_(links),
        shards_(shards),
        actions_(actions),
        attempt_{incarnation.value} {}

  /// Begins an attempt. Either all of the `parties` have samples, or none has.
  void begin(Commits parties, Time now);
  void cancel() { collector_.reset(); }
  void hear(const RingId& ring, const secure::Reply& reply);
  /// Sends the ring what it has yet to answer, as when its committer has dialled again.
  void ask(const RingId& ring);
  /// Whether all masked numbers are here, so that `unmask` or `fail` is due.
  [[nodiscard]] bool is_ready_to_unmask() const;
  /// Records that this attempt's sum is the round's one sum, or fails the attempt if the round has had
  /// another.
  void claim(const BaseVersion& round, std::uint64_t first_hash);
  void unmask();
  void fail(const std::string& cause) { collector_.value().fail(cause); }

  [[nodiscard]] bool is_under_way() const { return collector_.has_value(); }
  /// Whether the ring's committer has said that it no longer has the commit.
  [[nodiscard]] bool has_lost(const RingId& ring) const { return is_under_way() && lost_.contains(ring); }
  [[nodiscard]] bool is_over() const { return collector_ && (collector_->sum() || collector_->failure()); }
  [[nodiscard]] bool can_do_without(const std::set<RingId>& rings) const;
  /// The rings that hold the attempt up.
  [[nodiscard]] std::set<RingId> awaited() const;
  [[nodiscard]] Duration age(Time now) const { return now - began_at_; }
  /// From this step on, sites refuse an attempt with other sites.
  [[nodiscard]] bool is_unmasking() const { return collector_.value().step() == secure::Step::unmask; }

  /// Whether the sites have the roster, and so are uploading or have uploaded.
  [[nodiscard]] bool has_roster() const { return collector_.value().step() != secure::Step::announce; }
  /// Turns an order to aggregate the parties' commits into one for their masked uploads. Once the attempt has
  /// its sum, the order unmasks them.
  [[nodiscard]] Aggregate masked(Aggregate order) const;

  // These two are for an attempt that is over.
  [[nodiscard]] const std::optional<std::string>& failure() const { return collector_.value().failure(); }
  [[nodiscard]] std::map<std::string, Counts> pooled_metrics() const;

 private:
  [[nodiscard]] UploadId masked(const UploadId& upload) const {
    return {upload.sender, upload.incarnation, {attempt_.value}};
  }
  [[nodiscard]] bool lacks_upload(const CountedCommit& commit) const;

  const job::Job& job_;
  secure::Primitives& primitives_;
  secure::Releases& releases_;
  const CommitterLinks& links_;
  const ShardCoordinator& shards_;
  Actions& actions_;
  secure::Attempt attempt_;
  Commits parties_;
  std::set<RingId> lost_;
  Time began_at_{};
  std::optional<secure::Collector> collector_;
};

}  // namespace fedring::roles::aggregator
