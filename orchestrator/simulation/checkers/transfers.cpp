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
      require(uploads_.emplace(who.id, commit->base_version.place()).second, "{} committed twice in round {}",
              who.id.text(), commit->base_version.round.value);
    }
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    if (const auto* command = std::get_if<roles::aggregator::Command>(&action);
        command != nullptr && !command->link)
      note(command->order);
    const auto* record = std::get_if<roles::aggregator::Record>(&action);
    const auto* rejected = record != nullptr ? std::get_if<roles::events::Rejected>(&record->event) : nullptr;
    if (rejected != nullptr && uploads_.contains({rejected->trainer, open_.place()}))
      std::erase_if(downloads_, [&](const auto& each) { return each.second == openings_ + 1; });
  }

  void note(const roles::Order& order) {
    if (const auto* aggregate = std::get_if<roles::Aggregate>(&order))
      opening_of_[aggregate->candidate] = openings_ + 1;
    if (const auto* begin = std::get_if<roles::BeginRound>(&order)) {
      open_ = begin->base_version;
      opening_of_[begin->candidate] = ++openings_;
    }
  }

  void shard_sends(std::size_t shard, const roles::TrainerId& committer,
                   const roles::shard::SendModel& order) override {
    if (shard > 0 || !order.with_slices || !no_fault_yet_) return;
    const roles::BaseVersion& base_version = order.part.base_version;
    const std::uint64_t opening =
        open_.previous ? opening_of_.at(order.part.candidate) : base_version.round.value;
    require(downloads_.emplace(committer, opening).second, "{} was sent round {}'s model twice",
            committer.text(), base_version.round.value);
  }

  roles::BaseVersion open_;
  std::uint64_t openings_ = 0;  // Of rounds, or with streaming of fragments and of rounds' ends.
  std::map<roles::CandidateVersion, std::uint64_t> opening_of_;
  bool no_fault_yet_ = true;
  std::map<roles::Incarnation, bool> commits_;
  std::set<std::pair<roles::TrainerId, roles::BaseVersion::Place>> uploads_;
  std::set<std::pair<roles::TrainerId, std::uint64_t>> downloads_;
};

}  // namespace

std::unique_ptr<Checker> check_one_transfer_a_round() { return std::make_unique<OneTransferARound>(); }

}  // namespace fedring::simulation
