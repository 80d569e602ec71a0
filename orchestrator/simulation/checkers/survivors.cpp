// A realm outlives its members: whoever is a member of a selected ring from a round's opening to its close is
// in a commit of that round, and nobody trains for one round twice.
#include <map>
#include <set>
#include <utility>

#include "job/tier.hpp"
#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

namespace events = roles::events;

class SurvivorsCommit final : public Checker {
 public:
  explicit SurvivorsCommit(const job::Job& job)
      : waits_for_all_(!job.aggregator.target && !job.aggregator.deadline &&
                       std::ranges::none_of(job::Tier::middles(job),
                                            [](const job::Tier& tier) {
                                              const job::AggregatorRole& role = tier.role();
                                              return role.target || role.deadline || role.select ||
                                                     tier.quorum() > 1;
                                            })),
        never_rolls_back_(job.checkpoint_every == 1 && !job.steps && !job.streaming),
        job_(job) {}

 private:
  void aggregator_starts(const std::optional<roles::aggregator::Progress>& resumed) override {
    since_.clear();
    is_past_start_ = false;
    // Rings may be in the middle of this round, with other members than they are given now.
    resumed_round_ = resumed ? resumed->finished.next() : roles::Round{};
    // A ring that is not selected for that round keeps its result for a later one, and commits it again.
    if (job_.aggregator.select) last_repeated_ = std::max(last_repeated_, open_);
  }

  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    const auto* train = std::get_if<roles::trainer::Train>(&action);
    // A round whose sum has used up the privacy budget, and was then lost, opens again as the closing round.
    if (train == nullptr || train->base_version.closing || !never_rolls_back_) return;
    require(std::exchange(trained_[who.incarnation], train->base_version.round) < train->base_version.round,
            "{} trained for round {} again", who.id.text(), train->base_version.round.value);
  }

  // A round's event may be logged after the next round's changes of membership, so it is judged when it is
  // made.
  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto note = [this](const events::Event& event) {
      std::visit([this](const auto& each) { see(each); }, event);
    };
    if (const auto* command = std::get_if<roles::aggregator::Command>(&action)) see_order(command->order);
    if (const auto* record = std::get_if<roles::aggregator::Record>(&action)) note(record->event);
    if (const auto* save = std::get_if<roles::aggregator::Save>(&action))
      std::ranges::for_each(save->events, note);
  }

  // A middle aggregator whose trainers have all been left out has nothing to commit.
  void middle_records(const events::Event& event) override {
    const auto* rejected = std::get_if<events::Rejected>(&event);
    if (rejected == nullptr) return;
    for (job::Tier tier = job::Tier::above(job_, rejected->trainer); !tier.is_root();
         tier = job::Tier::above(job_, tier.id()))
      rejected_.emplace(tier.id(), rejected->round);
  }

  void see_order(const roles::Order& order) {
    if (const auto* begin = std::get_if<roles::BeginRound>(&order)) {
      invited_[open_ = begin->base_version.round].clear();
      is_past_start_ = !begin->base_version.begins_round();
    }
    if (const auto* invite = std::get_if<roles::Invite>(&order))
      invited_[open_].insert(invite->rings.begin(), invite->rings.end());
  }

  void see(const events::ViewChange& view) {
    const bool sits_out = is_past_start_ && view.round == open_;
    for (const roles::TrainerId& id : view.members) {
      if (since_.try_emplace(id, view.round).second && (sits_out || left_in_[id.realm] == view.round))
        since_[id] = view.round.next();
    }
  }
  void see(const events::Leave& leave) {
    since_.erase(leave.trainer);
    left_in_[leave.realm] = leave.round;
    rounds_with_leaves_.insert(leave.round);
  }
  // NaN in one rank's shard keeps its whole site out.
  void see(const events::Rejected& rejected) {
    rejected_.emplace(rejected.trainer, rejected.round);
    const job::TrainerRole* role = job_.role_in(rejected.realm);
    if (role == nullptr || !role->process_group) return;
    for (roles::TrainerId rank{rejected.realm, 0}; rank.index < role->realms.at(rank.realm); ++rank.index)
      rejected_.emplace(rank, rejected.round);
  }
  void see(const auto& /*other*/) {}

  void see(const events::RoundEnd& end) {
    if (!waits_for_all_ || end.round == resumed_round_ || end.round <= last_repeated_) return;
    if (end.note &&
        std::ranges::any_of(rejected_, [&](const auto& each) { return each.second == end.round; }))
      return;  // Rejected commits cost the round its quorum.
    // A site that had to train again cannot repeat a sum that has begun to be unmasked.
    if (end.note && job_.privacy.threshold && rounds_with_leaves_.contains(end.round)) return;
    if (end.note && job_.privacy.threshold && job_.streaming) return;  // A site has sat the round out.
    std::set<roles::TrainerId> counted;
    for (const auto& commit : end.commits) {
      counted.insert(commit.committer.is_aggregator() ? commit.committer : commit.trainers.front());
      if (!commit.committer.is_aggregator()) counted.insert(commit.trainers.begin(), commit.trainers.end());
    }
    for (const events::Fragment& fragment : end.fragments.value_or(std::vector<events::Fragment>{})) {
      std::erase_if(counted, [&](const roles::TrainerId& id) {
        return !fragment.note && std::ranges::count(fragment.shares, id, &roles::Share::trainer) == 0;
      });
    }
    const auto selected = [&](const roles::TrainerId& id) {
      return !job_.aggregator.select || invited_[end.round].contains(roles::RingId::of(id, job_));
    };
    require(std::ranges::all_of(counted, selected), "round {} has a commit that was not selected",
            end.round.value);
    for (const auto& [id, since] : since_) {
      if (!selected(id)) continue;
      require(since > end.round || counted.contains(id) || rejected_.contains({id, end.round}),
              "{} was a member throughout round {}, and is in no commit", id.text(), end.round.value);
    }
  }

  bool waits_for_all_;
  bool never_rolls_back_;
  const job::Job& job_;
  roles::Round open_;
  bool is_past_start_ = false;  // With streaming: the open round's first fragment is over.
  std::map<roles::Round, std::set<roles::RingId>> invited_;
  roles::Round resumed_round_;
  roles::Round last_repeated_;
  std::map<roles::TrainerId, roles::Round> since_;  // The first round that each member is there for in full.
  std::map<std::string, roles::Round> left_in_;
  std::set<roles::Round> rounds_with_leaves_;
  std::set<std::pair<roles::TrainerId, roles::Round>> rejected_;
  std::map<roles::Incarnation, roles::Round> trained_;
};

}  // namespace

std::unique_ptr<Checker> check_survivors_commit(const job::Job& job) {
  return std::make_unique<SurvivorsCommit>(job);
}

}  // namespace fedring::simulation
