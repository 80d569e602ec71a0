#include "orchestrator/simulation/transcript.hpp"

#include <array>

#include "diagnostics/wording.hpp"

namespace fedring::simulation {
namespace {

/// What follows the word "round".
std::string place_of(const roles::BaseVersion& base_version) {
  if (!base_version.previous || base_version.closing) return std::to_string(base_version.round.value);
  return fmt::format("{}'s {}", base_version.round.value,
                     base_version.ends_round() ? "end" : fmt::format("fragment {}", base_version.fragment));
}

namespace trainer = roles::trainer;
namespace aggregator = roles::aggregator;
namespace events = roles::events;

std::string names_of(const std::vector<roles::TrainerId>& ids) {
  std::vector<std::string> names(ids.size());
  std::ranges::transform(ids, names.begin(), &roles::TrainerId::text);
  return names.empty() ? "nobody" : listing(names);
}

std::string words(const auto& /*not worth a line*/) { return {}; }

std::string words(const trainer::Announce& announce) {
  const std::optional<roles::RingFault>& fault = announce.heartbeat.fault;
  return fault ? fmt::format("reports its link to {} broken", fault->peer.text()) : "";
}
std::string words(const trainer::FormRing& form) {
  return fmt::format("forms view {}", form.view.number.value - form.view.aggregator.value);
}
std::string words(const trainer::ExchangeState& exchange) {
  constexpr std::array statuses{"ready", "training", "waiting with a gradient", "trained", "excused"};
  const roles::MemberState& member = exchange.state;
  std::string text = fmt::format("sends its state: round {}, {}", place_of(member.base_version),
                                 statuses.at(static_cast<std::size_t>(member.status)));
  if (member.applied.count > 0) text += fmt::format(", after step {}", member.applied.count);
  if (member.overdue) text += ", overdue";
  if (member.result) text += ", has the result";
  if (member.offer)
    text += fmt::format("; offers round {}{}", place_of(member.offer->base_version),
                        member.offer->released ? "" : ", unreleased");
  return text;
}
template <class Id>
std::string words(const trainer::Broadcast<Id>& broadcast) {
  const char* what = std::is_same_v<Id, roles::ModelId>    ? "the model"
                     : std::is_same_v<Id, roles::UpdateId> ? "the ring's delta"
                     : std::is_same_v<Id, roles::StateId>  ? "an optimiser's state"
                                                           : "the residual";
  return fmt::format("{} {}", broadcast.tensors ? "broadcasts" : "receives", what);
}
std::string words_for_weight(double weight) { return fmt::format("reduces, with weight {:.2f}", weight); }
std::string words(const trainer::ReduceUpdates& reduce) { return words_for_weight(reduce.weight); }
std::string words(const trainer::ReduceBuckets& reduce) { return words_for_weight(reduce.weight); }
std::string words(const trainer::LookUp& lookup) { return lookup.keys ? "looks rows up" : ""; }
std::string words(const trainer::ShareRows& share) {
  return "shares in the rows of " + counted(share.partitions.count(), "partition");
}
std::string words(const trainer::GatherRows& /*gather*/) { return "gathers the touched rows"; }
std::string words(const trainer::Dial& /*dial*/) { return "dials the aggregator"; }
std::string words(const trainer::Train& train) {
  return train.base_version.closing ? "evaluates the final model"
                                    : fmt::format("trains for round {}", place_of(train.base_version));
}
std::string words(const trainer::Abandon& /*abandon*/) { return "abandons its round"; }
std::string words(const roles::InitialWeights& /*message*/) { return "sends the initial weights"; }
std::string words(const roles::Commit& commit) {
  return fmt::format("commits {} for round {}", counted(commit.summary.samples(), "sample"),
                     place_of(commit.base_version));
}
std::string words(const roles::BeginCommit& begin_commit) {
  return fmt::format("begins a commit of {} for round {}", counted(begin_commit.samples, "sample"),
                     place_of(begin_commit.base_version));
}
std::string words(const roles::Open& open) {
  return fmt::format("opens round {} to a committer{}", place_of(open.base_version),
                     open.committed ? ", whose ring has committed" : "");
}
std::string words(const roles::Receipt& /*receipt*/) { return "counts a commit"; }
std::string words(const roles::Release& release) {
  return fmt::format("releases round {} to a committer", release.round.value);
}
std::string words(const aggregator::Command& command) {
  const auto* aggregate = std::get_if<roles::Aggregate>(&command.order);
  return aggregate != nullptr && !command.link
             ? "has the shards aggregate " + counted(aggregate->terms.size(), "commit") +
                   (aggregate->provisional ? " provisionally" : "")
             : "";
}

std::string words(const events::Restart& restart) {
  return fmt::format("loses {}: {}", restart.shard, restart.cause);
}
std::string words(const events::Join& join) { return join.trainer.text() + " is pending"; }
std::string words(const events::Leave& leave) {
  return fmt::format("drops {}: {}", leave.trainer.text(), leave.cause);
}
std::string words(const events::ViewChange& view) {
  return fmt::format("makes view {} of {}", view.view, names_of(view.members));
}
std::string words(const events::Rejected& rejected) {
  return fmt::format("rejects {}: {}", rejected.trainer.text(), rejected.cause);
}
std::string words(const events::RoundEnd& end) {
  std::vector<roles::TrainerId> trainers;
  for (const auto& commit : end.commits)
    trainers.insert(trainers.end(), commit.trainers.begin(), commit.trainers.end());
  return fmt::format("ROUND {} is finished, with {}", end.round.value, names_of(trainers));
}

std::string words(const trainer::Tell& tell) {
  return std::visit([](const auto& each) { return words(each); }, tell.message);
}
std::string words(const aggregator::Tell& tell) {
  return std::visit([](const auto& each) { return words(each); }, tell.message);
}

template <class Variant>
void note(World& world, const std::string& who, const Variant& what) {
  if (!world.transcribes()) return;
  if (const std::string text = std::visit([](const auto& each) { return words(each); }, what); !text.empty())
    world.note(who, "{}", text);
}

}  // namespace

void transcribe(World& world, const std::string& who, const trainer::Action& action) {
  note(world, who, action);
}
void transcribe(World& world, const std::string& who, const aggregator::Action& action) {
  note(world, who, action);
}
void transcribe(World& world, const std::string& who, const events::Event& event) { note(world, who, event); }

}  // namespace fedring::simulation
