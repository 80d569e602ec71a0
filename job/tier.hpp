// One aggregator's place in the tree that a job's nested realms make. Each trainer commits to the aggregator
// of the nearest realm that it is within, and so does each middle aggregator.
#pragma once

#include "job/job.hpp"

namespace fedring::job {

/// The job must outlive its tiers.
class Tier {
 public:
  /// The root has no realm.
  explicit Tier(const Job& job) : job_(&job), role_(&job.aggregator) {}
  /// The aggregator of exactly this realm, if there is one.
  static std::optional<Tier> of(const Job& job, const std::string& realm);
  /// The aggregator that `id` commits to.
  static Tier above(const Job& job, const TrainerId& id);
  static std::vector<Tier> middles(const Job& job);

  [[nodiscard]] const Job& job() const { return *job_; }
  [[nodiscard]] const AggregatorRole& role() const { return *role_; }
  [[nodiscard]] const std::string& realm() const { return realm_; }
  [[nodiscard]] bool is_root() const { return realm_.empty(); }
  /// The id under which a middle aggregator commits to its parent.
  [[nodiscard]] TrainerId id() const { return TrainerId::aggregator_of(realm_); }
  [[nodiscard]] std::string name() const { return is_root() ? role_->name : id().text(); }

  [[nodiscard]] bool serves(const TrainerId& id) const { return above(*job_, id).realm_ == realm_; }
  /// `id` itself, or the middle aggregator through which it commits to this one. `id` must be in this realm.
  [[nodiscard]] TrainerId member_for(TrainerId id) const;
  /// Whether `id` commits to this aggregator, and the job has its realm.
  [[nodiscard]] bool knows(const TrainerId& id) const;
  /// Whether the tensors of `id` come through the broker. `knows(id)` must be true.
  [[nodiscard]] bool is_brokered(const TrainerId& id) const;
  [[nodiscard]] bool has_brokered() const;
  /// The trainers' realms that are within this aggregator's realm, each with the number of trainers expected.
  [[nodiscard]] std::map<std::string, std::uint32_t> realms() const;
  /// The trainers that this aggregator expects, and the middle aggregators below it that expect any.
  [[nodiscard]] std::set<TrainerId> expected() const;
  /// How many of the expected members commit.
  [[nodiscard]] std::size_t committers() const { return committers_among(expected()); }
  /// The fewest commits that make a round, if `ids` are the expected members.
  [[nodiscard]] std::size_t quorum(const std::set<TrainerId>& ids) const;
  [[nodiscard]] std::size_t quorum() const { return quorum(expected()); }

 private:
  [[nodiscard]] std::size_t committers_among(const std::set<TrainerId>& ids) const;

  const Job* job_;
  const AggregatorRole* role_;
  std::string realm_;
};

}  // namespace fedring::job
