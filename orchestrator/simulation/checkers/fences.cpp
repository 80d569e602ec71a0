// Nothing stale gets in: a trainer never goes back to an older view of one aggregator, it trains only on a
// model that the coordinator has opened a round on, never on a provisional one or a mix of versions, and only
// work from one starting point is ever summed.
#include <map>
#include <set>
#include <utility>

#include "orchestrator/simulation/checkers/checker.hpp"
#include "orchestrator/simulation/world/sliced_model.hpp"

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
      const roles::Round round = train->base_version.round;
      require(train->model && bits_of(train->model->live) == train->base_version.model_hash &&
                  opened_.contains({round, train->base_version.model_hash}),
              "{} began round {} from a mixed or withdrawn model", who.id.text(), round.value);
    } else if (const auto* encode = std::get_if<roles::trainer::Encode>(&action)) {
      const std::uint64_t bits = encode->residual ? symbol_in(encode->residual).bits : 0;
      const std::tuple result(who.id.realm, encode->version.view, encode->version.round,
                              encode->version.fragment, symbol_in(encode->update).origin);
      require(residuals_.try_emplace(result, bits).first->second == bits,
              "the members of a ring have different residuals");
    }
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* command = std::get_if<roles::aggregator::Command>(&action);
    if (const auto* begin = command != nullptr ? std::get_if<roles::BeginRound>(&command->order) : nullptr)
      opened_.emplace(begin->base_version.round, begin->base_version.model_hash);
  }

  void ring_reduces(std::span<const Term> terms) override {
    std::optional<std::uint64_t> origin;
    for (const auto& term : terms) {
      if (term.weight == 0) continue;
      if (!origin) origin = term.symbol.value().origin;
      require(origin == term.symbol.value().origin,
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
  std::set<std::pair<roles::Round, std::uint64_t>> opened_;  // With the bits of their models.
  std::map<std::tuple<std::string, roles::ViewNumber, roles::Round, std::uint64_t, std::uint64_t>,
           std::uint64_t>
      residuals_;  // By realm.
  std::map<std::pair<roles::Incarnation, roles::Incarnation>, roles::ViewNumber> views_;
};

}  // namespace

std::unique_ptr<Checker> check_fences(const job::Job& job) { return std::make_unique<Fences>(job); }

}  // namespace fedring::simulation
