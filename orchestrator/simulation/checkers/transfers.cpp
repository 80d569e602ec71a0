// Only a ring's committer talks to the aggregator. Until a fault strikes, it commits once in a round, and no
// ring is sent a model twice, unless a deadline has cut an upload short and so withdrawn a provisional model.
#include <map>
#include <set>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

class OneTransferARound final : public Checker {
  void fault_strikes() override { no_fault_yet_ = false; }

  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    if (const auto* form = std::get_if<roles::trainer::FormRing>(&action)) {
      commits_[who.incarnation] = form->rank == form->view.committer;
    }
    const auto* tell = std::get_if<roles::trainer::Tell>(&action);
    if (tell == nullptr) return;
    require(commits_[who.incarnation], "{} spoke to the aggregator, and is not its ring's committer",
            who.id.text());
    if (const auto* commit = std::get_if<roles::Commit>(&tell->message); commit != nullptr && no_fault_yet_) {
      require(uploads_.emplace(who.id, commit->base_version.round).second, "{} committed twice in round {}",
              who.id.text(), commit->base_version.round.value);
    }
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* record = std::get_if<roles::aggregator::Record>(&action);
    const auto* rejected = record != nullptr ? std::get_if<roles::events::Rejected>(&record->event) : nullptr;
    if (rejected != nullptr && uploads_.contains({rejected->trainer, rejected->round}))
      std::erase_if(downloads_, [&](const auto& each) { return each.second == rejected->round.next(); });
  }

  void shard_sends(std::size_t shard, const roles::TrainerId& committer,
                   const roles::shard::SendModel& order) override {
    if (shard > 0 || !order.with_slices) return;
    const roles::Round round = order.part.base_version.round;
    require(!no_fault_yet_ || downloads_.emplace(committer, round).second,
            "{} was sent round {}'s model twice", committer.text(), round.value);
  }

  bool no_fault_yet_ = true;
  std::map<roles::Incarnation, bool> commits_;
  std::set<std::pair<roles::TrainerId, roles::Round>> uploads_;
  std::set<std::pair<roles::TrainerId, roles::Round>> downloads_;
};

}  // namespace

std::unique_ptr<Checker> check_one_transfer_a_round() { return std::make_unique<OneTransferARound>(); }

}  // namespace fedring::simulation
