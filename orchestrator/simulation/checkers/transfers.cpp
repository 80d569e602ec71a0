// Only a ring's committer talks to the aggregator. Until a fault strikes, it commits once in a round, and no
// ring is sent a model twice.
#include <map>
#include <set>

#include "orchestrator/simulation/checker.hpp"

namespace fedring::simulation {
namespace {

class OneTransferARound final : public Checker {
  void fault_strikes() override { calm_ = false; }

  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    if (const auto* form = std::get_if<roles::trainer::FormRing>(&action)) {
      commits_[who.incarnation] = form->rank == form->view.committer;
    }
    const auto* tell = std::get_if<roles::trainer::Tell>(&action);
    if (tell == nullptr) return;
    require(commits_[who.incarnation], "{} spoke to the aggregator, and is not its ring's committer",
            who.id.text());
    if (const auto* commit = std::get_if<roles::Commit>(&tell->message); commit != nullptr && calm_) {
      require(uploads_.emplace(who.id, commit->basis.round).second, "{} committed twice in round {}",
              who.id.text(), commit->basis.round.value);
    }
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* tell = std::get_if<roles::aggregator::Tell>(&action);
    if (tell == nullptr || !tell->model.has_value() || !calm_) return;
    const auto& open = std::get<roles::Open>(tell->message);
    require(downloads_.emplace(open.view, open.basis.round).second, "a ring was sent round {}'s model twice",
            open.basis.round.value);
  }

  bool calm_ = true;
  std::map<roles::Incarnation, bool> commits_;
  std::set<std::pair<roles::TrainerId, roles::Round>> uploads_;
  std::set<std::pair<roles::ViewNumber, roles::Round>> downloads_;
};

}  // namespace

std::unique_ptr<Checker> check_one_transfer_a_round() { return std::make_unique<OneTransferARound>(); }

}  // namespace fedring::simulation
