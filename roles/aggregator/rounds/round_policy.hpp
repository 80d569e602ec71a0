// The ways in which synchronous, asynchronous and step rounds differ.
//
// The RoundManager runs one loop for all three: open a round, count commits, aggregate them. It asks its
// policy at each point where they differ.
//
//   synchronous    Every ring starts each round from the newest model. A commit that is late is lost. For
//                  privacy and for some rules, nothing is aggregated before the round has closed.
//   asynchronous   FedBuff. A ring goes on with its round while later rounds open, and its *stale* commit
//                  counts for less.
//   step           A synchronous round whose commits are gradients. Rounds are short, so checkpoints overlap
//                  the next rounds.
#pragma once

#include <memory>

#include "job/tier.hpp"
#include "roles/aggregator/rounds/round_commits.hpp"

namespace fedring::roles::aggregator {

/// How far the newest round has come.
enum class RoundState : std::uint8_t { none, open, aggregating };

class RoundPolicy {
 public:
  /// What becomes of the rings that have not committed when a round closes.
  enum class Stragglers : std::uint8_t {
    go_on,     ///< Their commits may count in a later round.
    ignored,   ///< Their commits are dropped in silence.
    rejected,  ///< Their commits are dropped with an event, and their connections are closed.
  };

  virtual ~RoundPolicy() = default;

  /// Whether a committer that connects in this state is told of its ring's round.
  [[nodiscard]] virtual bool offers_round(RoundState state) const = 0;
  /// A committer has connected, and its ring's round starts from `base_version`. If the committer has a
  /// transfer to finish, returns the round against which this attempt is counted.
  [[nodiscard]] virtual std::optional<Round> attempted_round(const Hello& hello,
                                                             const BaseVersion& base_version,
                                                             bool is_offered) const = 0;

  /// Whether a commit that arrives now may become pending. `is_released` is true while the open round trains.
  [[nodiscard]] virtual bool accepts_commit(bool is_released) const = 0;
  /// Whether one more commit may count in the open round. Otherwise the commit stays pending.
  [[nodiscard]] virtual bool has_room(const RoundCommits& commits) const = 0;
  [[nodiscard]] virtual Stragglers stragglers() const = 0;
  /// By how many rounds a commit may be behind. Empty if every ring starts each round afresh.
  [[nodiscard]] virtual std::optional<std::uint64_t> max_staleness() const = 0;
  [[nodiscard]] bool allows_stale_commits() const { return max_staleness().has_value(); }

  /// The order that makes the next model from the commits of a closed round.
  [[nodiscard]] virtual Aggregate aggregation(const Commits& commits, Round round) const = 0;
  /// Whether the shards may aggregate commits that are still arriving.
  [[nodiscard]] virtual bool aggregates_provisionally() const = 0;

  /// Whether training from `base_version` waits until that model's checkpoint is safe.
  [[nodiscard]] virtual bool waits_for_checkpoint(const BaseVersion& base_version) const = 0;
  /// After how many rounds that leave the model unchanged a job is taken to be unable to train.
  [[nodiscard]] virtual std::uint64_t most_idle_rounds() const = 0;
};

/// The tier's job must outlive the policy.
std::unique_ptr<const RoundPolicy> round_policy_of(const job::Tier& tier);

}  // namespace fedring::roles::aggregator
