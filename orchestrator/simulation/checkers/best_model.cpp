// The best model is the very model that was evaluated, and no model that has been compared with it is better.
#include <cmath>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

bool is_score_of(double value, std::uint64_t bits) { return std::abs(value - score_of(bits)) < 1e-6; }

class BestModelHolds final : public Checker {
  void checkpoint_is_safe(const roles::aggregator::Progress& progress, std::uint64_t bits) override {
    models_[progress.finished] = bits;
    if (progress.best) require_evaluated(*progress.best);
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    if (const auto* save = std::get_if<roles::aggregator::SaveBest>(&action)) require_evaluated(save->best);
  }

  void logged(const roles::events::Event& event) override {
    const auto* eval = std::get_if<roles::events::Eval>(&event);
    if (eval == nullptr || !eval->best || !eval->compared.value_or(false)) return;
    const roles::events::Best& best = *eval->best;
    const double gain = (eval->metrics.at(best.metric) - best.value) * (best.maximizes ? 1 : -1);
    require(gain < 1e-6, "the model of round {} is better than the best, of round {}", eval->round.value,
            best.round.value);
  }

  void require_evaluated(const roles::aggregator::BestModel& best) const {
    require(models_.contains(best.round) && models_.at(best.round) == best.model_hash,
            "the best model is not in the checkpoint of its round, {}", best.round.value);
    require(is_score_of(best.value, best.model_hash),
            "the best model, of round {}, has another model's score", best.round.value);
  }

  std::map<roles::Round, std::uint64_t> models_;
};

}  // namespace

std::unique_ptr<Checker> check_best_model() { return std::make_unique<BestModelHolds>(); }

}  // namespace fedring::simulation
