// A joiner never blocks anyone: a ring that is at work on a round gains no member until the next one.
#include <map>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

class JoinersNeverBlock final : public Checker {
  void aggregator_starts(const std::optional<roles::aggregator::Progress>& /*resumed*/) override {
    views_.clear();
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    if (const auto* tell = std::get_if<roles::aggregator::Tell>(&action)) {
      if (const auto* open = std::get_if<roles::Open>(&tell->message)) opened_ = open->base_version.round;
    }
    const auto* record = std::get_if<roles::aggregator::Record>(&action);
    if (record == nullptr) return;
    if (std::holds_alternative<roles::events::Start>(record->event)) opened_ = {};
    if (const auto* leave = std::get_if<roles::events::Leave>(&record->event)) views_.erase(leave->trainer);
    if (const auto* view = std::get_if<roles::events::ViewChange>(&record->event)) check(*view);
  }

  void check(const roles::events::ViewChange& view) {
    const auto known = [&](const roles::TrainerId& id) { return views_.contains(id); };
    const auto joiner = std::ranges::find_if_not(view.members, known);
    if (joiner != view.members.end() && std::ranges::any_of(view.members, known)) {
      require(view.round > opened_,
              "{} entered a ring in the middle of round {}, so the other members wait for it", joiner->text(),
              view.round.value);
    }
    for (const roles::TrainerId& id : view.members) views_[id] = view.view;
  }

  roles::Round opened_;
  std::map<roles::TrainerId, std::uint64_t> views_;
};

}  // namespace

std::unique_ptr<Checker> check_joiners_never_block() { return std::make_unique<JoinersNeverBlock>(); }

}  // namespace fedring::simulation
