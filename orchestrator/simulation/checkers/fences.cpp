// Nothing stale gets in: a trainer never goes back to an older view of one aggregator, it trains from the
// model that its round names, and only work from one starting point is ever summed.
#include <map>
#include <utility>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

class Fences final : public Checker {
 public:
  explicit Fences(const job::Job& job) : max_staleness_(job.aggregator.max_staleness) {}

 private:
  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    if (const auto* form = std::get_if<roles::trainer::FormRing>(&action)) {
      require(std::exchange(views_[{who.incarnation, form->view.aggregator}], form->view.number) <
                  form->view.number,
              "{} went back to a stale view", who.id.text());
    } else if (const auto* train = std::get_if<roles::trainer::Train>(&action)) {
      require(symbol_in(train->model).bits == train->base_version.model_hash,
              "{} began round {} from the wrong model", who.id.text(), train->base_version.round.value);
    }
  }

  void ring_reduces(std::span<const roles::trainer::Allreduce> terms) override {
    std::optional<std::uint64_t> origin;
    for (const auto& term : terms) {
      const auto residual = [](const auto& each) {
        return each.residual.has_value() ? symbol_in(each.residual).bits : 0;
      };
      require(residual(term) == residual(terms.front()), "the members of a ring have different residuals");
      if (term.weight == 0) continue;
      if (!origin) origin = symbol_in(term.payload).origin;
      require(origin == symbol_in(term.payload).origin,
              "a ring summed the work of replicas that had drifted apart");
    }
  }

  void shard_aggregates(roles::CandidateVersion /*candidate*/, const roles::BaseVersion& base_version,
                        std::span<const WeightedSymbol> terms) override {
    for (const WeightedSymbol& term : terms) {
      const std::uint64_t staleness = base_version.round.value - term.base_version.round.value;
      require(staleness <= max_staleness_, "a commit was aggregated {} rounds late", staleness);
      require(term.delta.origin == (staleness == 0 ? base_version : term.base_version).model_hash,
              "a commit made from another model was aggregated");
    }
  }

  std::uint64_t max_staleness_;
  std::map<std::pair<roles::Incarnation, roles::Incarnation>, roles::ViewNumber> views_;
};

}  // namespace

std::unique_ptr<Checker> check_fences(const job::Job& job) { return std::make_unique<Fences>(job); }

}  // namespace fedring::simulation
