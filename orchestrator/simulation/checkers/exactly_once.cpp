// Every sample that is folded in is there once, with its due weight, and the round's event lists exactly
// those.
#include <cmath>

#include "orchestrator/simulation/checker.hpp"

namespace fedring::simulation {
namespace {

bool close(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); }

class ExactlyOnce final : public Checker {
  void ring_reduces(std::span<const roles::trainer::Allreduce> terms) override {
    double total = 0;
    for (const auto& term : terms)
      total += term.weight > 0 ? static_cast<double>(symbol_in(term.payload).total()) : 0;
    for (const auto& term : terms) {
      if (term.weight == 0) continue;
      const auto samples = static_cast<double>(symbol_in(term.payload).total());
      require(close(term.weight, samples / total), "a ring gave {} of {} samples the weight {}", samples,
              total, term.weight);
    }
  }

  void aggregator_starts(const std::optional<roles::aggregator::Progress>& /*resumed*/) override {
    folded_ = {};
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* fold = std::get_if<roles::aggregator::Fold>(&action);
    if (fold == nullptr) return;
    const auto& first = fold->terms.front();
    for (const auto& term : fold->terms) {
      const Symbol& change = symbol_in(term.change);
      require(close(term.weight / static_cast<double>(change.total()),
                    first.weight / static_cast<double>(symbol_in(first.change).total())),
              "commits were not weighed by their samples");
      for (const auto& [trainer, samples] : change.samples) {
        require(folded_.samples.emplace(trainer, samples).second, "the samples of {} were counted twice",
                trainer.text());
      }
    }
  }

  void logged(const roles::events::Event& event) override {
    const auto* end = std::get_if<roles::events::RoundEnd>(&event);
    if (end == nullptr) return;
    require(end->samples == folded_.total(), "round {} reports {} samples, and {} went into it",
            end->round.value, end->samples, folded_.total());
    for (const auto& commit : end->commits) {
      for (const roles::TrainerId& trainer : commit.trainers) {
        require(folded_.samples.erase(trainer) == 1, "round {} lists {}, whose samples are not in it",
                end->round.value, trainer.text());
      }
    }
    require(folded_.samples.empty(), "round {} has samples of a trainer that it does not list",
            end->round.value);
  }

  Symbol folded_;
};

}  // namespace

std::unique_ptr<Checker> check_exactly_once() { return std::make_unique<ExactlyOnce>(); }

}  // namespace fedring::simulation
