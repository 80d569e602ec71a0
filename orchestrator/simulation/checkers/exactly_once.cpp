// Every sample that is aggregated counts once, with its due weight, and the round's event lists exactly those
// samples. All shards aggregate the same commits.
#include <cmath>
#include <set>
#include <utility>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

bool close(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); }

class ExactlyOnce final : public Checker {
 public:
  explicit ExactlyOnce(const job::Job& job)
      : shards_(job.aggregator.shards),
        asynchronous_(job.aggregator.asynchronous),
        clips_(job.privacy.site_dp || roles::clips_at(job::Tier(job)) ||
               std::ranges::any_of(job::Tier::middles(job), roles::clips_at)) {}

 private:
  void ring_reduces(std::span<const Term> terms) override {
    double total = 0;
    for (const auto& term : terms)
      total += term.weight > 0 ? static_cast<double>(term.symbol.value().total()) : 0;
    for (const auto& term : terms) {
      if (term.weight == 0) continue;
      const auto samples = static_cast<double>(term.symbol.value().total());
      require(close(term.weight, samples / total), "a ring gave {} of {} samples the weight {}", samples,
              total, term.weight);
    }
  }

  void shard_aggregates(roles::CandidateVersion candidate, const roles::BaseVersion& base_version,
                        std::span<const WeightedSymbol> terms) override {
    Symbol sum;
    double total = 0;
    for (const WeightedSymbol& term : terms) total += static_cast<double>(term.delta.total());
    for (const auto& [delta, weight, start] : terms) {
      const auto staleness = static_cast<double>(base_version.round.value - start.round.value);
      require(clips_ || close(weight, asynchronous_
                                          ? std::pow(1 + staleness, -0.5) / static_cast<double>(terms.size())
                                          : static_cast<double>(delta.total()) / total),
              "a commit was not given its due weight");
      sum.bits = mix(sum.bits, delta.bits);
      for (const auto& [trainer, samples] : delta.samples)
        require(sum.samples.emplace(trainer, samples).second, "the samples of {} were counted twice",
                trainer.text());
    }
    if (!candidate) return;
    std::vector<Symbol>& by_shards = candidates_[candidate];
    require(by_shards.emplace_back(sum).bits == by_shards.front().bits,
            "the shards aggregated different commits");
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* command = std::get_if<roles::aggregator::Command>(&action);
    const auto* begin =
        command != nullptr && !command->link ? std::get_if<roles::BeginRound>(&command->order) : nullptr;
    if (begin == nullptr) return;
    const std::vector<Symbol> by_shards = std::exchange(candidates_, {})[begin->candidate];
    require(by_shards.empty() || by_shards.size() == shards_,
            "a round was opened on a model that a shard had not made");
    const roles::BaseVersion& next = begin->base_version;
    const roles::Round round = next.begins_round() ? next.round.previous() : next.round;
    aggregated_[{round, next.previous ? next.previous->fragment : 0}] =
        by_shards.empty() ? Symbol{} : by_shards.front();
  }

  void aggregator_starts(const std::optional<roles::aggregator::Progress>& /*resumed*/) override {
    counted_.clear();
  }

  void logged(const roles::events::Event& event) override {
    const auto* end = std::get_if<roles::events::RoundEnd>(&event);
    if (end == nullptr) return;
    if (end->fragments) return check_fragments(end->round, *end->fragments);
    Symbol aggregated = aggregated_.at({end->round, 0});
    require(end->samples == aggregated.total(), "round {} reports {} samples, and {} went into it",
            end->round.value, end->samples, aggregated.total());
    for (const auto& commit : end->commits) {
      for (const roles::TrainerId& trainer : commit.trainers) {
        require(counted_.emplace(end->round.value - commit.staleness.value_or(0), trainer).second,
                "round {} has work of {} that an earlier one had", end->round.value, trainer.text());
        require(aggregated.samples.erase(trainer) == 1, "round {} lists {}, whose samples are not in it",
                end->round.value, trainer.text());
      }
    }
    require(aggregated.samples.empty(), "round {} has samples of a trainer that it does not list",
            end->round.value);
  }

  void check_fragments(roles::Round round, const std::vector<roles::events::Fragment>& fragments) const {
    for (std::uint64_t number = 1; const roles::events::Fragment& fragment : fragments) {
      std::map<roles::TrainerId, std::uint64_t> listed;
      for (const auto& [trainer, samples] : fragment.shares) listed[trainer] += samples;
      require(listed == aggregated_.at({round, number}).samples,
              "fragment {} of round {} lists other samples than went into it", number, round.value);
      ++number;
    }
  }

  std::size_t shards_;
  bool asynchronous_;
  bool clips_;  // Weights then follow from norms, which a simulation does not have.
  std::set<std::pair<std::uint64_t, roles::TrainerId>> counted_;  // By the round that the work began in.
  std::map<roles::CandidateVersion, std::vector<Symbol>> candidates_;
  std::map<std::pair<roles::Round, std::uint64_t>, Symbol> aggregated_;  // By round and fragment.
};

}  // namespace

std::unique_ptr<Checker> check_exactly_once(const job::Job& job) {
  return std::make_unique<ExactlyOnce>(job);
}

}  // namespace fedring::simulation
