#include "roles/aggregator/rounds/round_policy.hpp"

#include "job/accountant.hpp"

namespace fedring::roles::aggregator {
namespace {

constexpr std::uint64_t usual_most_idle_rounds = 3;

class SynchronousRounds : public RoundPolicy {
 public:
  [[nodiscard]] bool offers_round(RoundState state) const final { return state == RoundState::open; }

  [[nodiscard]] std::optional<Round> attempted_round(const Hello& hello, const BaseVersion& base_version,
                                                     bool is_offered) const final {
    const bool needs_model = is_offered && hello.held != base_version;
    return needs_model || hello.slices_moved ? std::optional(base_version.round) : std::nullopt;
  }

  [[nodiscard]] bool accepts_commit(bool is_released) const final { return is_released; }
  [[nodiscard]] bool has_room(const RoundCommits& /*commits*/) const final { return true; }
  [[nodiscard]] Stragglers stragglers() const override { return Stragglers::rejected; }
  [[nodiscard]] std::optional<std::uint64_t> max_staleness() const final { return std::nullopt; }

  [[nodiscard]] Aggregate aggregation(const Commits& commits, Round /*round*/) const override {
    return {.terms = weighted_by_samples(commits)};
  }

  [[nodiscard]] bool aggregates_provisionally() const override { return true; }

  // A trainer's optimiser cannot be wound back if the round before is lost.
  [[nodiscard]] bool waits_for_checkpoint(const BaseVersion& /*base_version*/) const override { return true; }
  [[nodiscard]] std::uint64_t most_idle_rounds() const override { return usual_most_idle_rounds; }
};

/// For rules that need all commits whole, and for privacy, where no model may be sent that is then withdrawn.
class WholeCommitRounds final : public SynchronousRounds {
 public:
  explicit WholeCommitRounds(job::Tier tier) : tier_(std::move(tier)) {}

  [[nodiscard]] Aggregate aggregation(const Commits& commits, Round round) const override {
    if (!clips_at(tier_)) return SynchronousRounds::aggregation(commits, round);
    if (const auto& dp = tier_.job().privacy.site_dp)
      return {.terms = weighted_by_norm(commits, dp->clip, job::divisor_of(tier_.job()))};
    return {.terms = weighted_by_norm(commits, tier_.role().rule.norm, with_samples(commits))};
  }

  [[nodiscard]] bool aggregates_provisionally() const override { return false; }

 private:
  job::Tier tier_;
};

class StepRounds final : public SynchronousRounds {
 public:
  StepRounds(const job::AggregatorRole& role, const job::Steps& steps) : role_(role), steps_(steps) {}

  // With backup workers, somebody is left out of every step.
  [[nodiscard]] Stragglers stragglers() const override {
    return role_.target ? Stragglers::ignored : Stragglers::rejected;
  }

  [[nodiscard]] bool aggregates_provisionally() const override { return steps_.waits_for_all; }

  // The optimiser is in the checkpoint, so a lost step can be made again.
  [[nodiscard]] bool waits_for_checkpoint(const BaseVersion& base_version) const override {
    return base_version.closing || base_version.round == Round{1};
  }

  // A loss scaler spends its first steps on overflows, and halves its scale at each.
  [[nodiscard]] std::uint64_t most_idle_rounds() const override { return 50; }

 private:
  const job::AggregatorRole& role_;
  job::Steps steps_;
};

class AsynchronousRounds final : public RoundPolicy {
 public:
  explicit AsynchronousRounds(const job::AggregatorRole& role) : role_(role) {}

  [[nodiscard]] bool offers_round(RoundState state) const override { return state != RoundState::none; }

  // Rounds pass without this ring, so a new round is no sign that its transfer is getting anywhere.
  [[nodiscard]] std::optional<Round> attempted_round(const Hello& hello, const BaseVersion& base_version,
                                                     bool /*is_offered*/) const override {
    return hello.held != base_version || hello.slices_moved ? std::optional(Round{}) : std::nullopt;
  }

  [[nodiscard]] bool accepts_commit(bool /*is_released*/) const override { return true; }
  [[nodiscard]] bool has_room(const RoundCommits& commits) const override {
    return !commits.reaches(role_.target);
  }
  [[nodiscard]] Stragglers stragglers() const override { return Stragglers::go_on; }
  [[nodiscard]] std::optional<std::uint64_t> max_staleness() const override { return role_.max_staleness; }

  [[nodiscard]] Aggregate aggregation(const Commits& commits, Round round) const override {
    return {.terms = weighted_by_staleness(commits, round)};
  }

  [[nodiscard]] bool aggregates_provisionally() const override { return false; }

  [[nodiscard]] bool waits_for_checkpoint(const BaseVersion& /*base_version*/) const override { return true; }
  [[nodiscard]] std::uint64_t most_idle_rounds() const override { return usual_most_idle_rounds; }

 private:
  const job::AggregatorRole& role_;
};

}  // namespace

std::unique_ptr<const RoundPolicy> round_policy_of(const job::Tier& tier) {
  if (const auto& steps = tier.job().steps) return std::make_unique<StepRounds>(tier.role(), *steps);
  if (tier.role().asynchronous) return std::make_unique<AsynchronousRounds>(tier.role());
  if (clips_at(tier) || tier.job().privacy.is_on() || !tier.role().command.empty())
    return std::make_unique<WholeCommitRounds>(tier);
  return std::make_unique<SynchronousRounds>();
}

}  // namespace fedring::roles::aggregator
