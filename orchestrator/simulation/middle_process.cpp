#include "orchestrator/simulation/middle_process.hpp"

#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {

namespace above = roles::trainer;
namespace below = roles::aggregator;

MiddleProcess::MiddleProcess(Stage& stage, const job::Tier& tier, Callback again)
    : stage_(stage),
      tier_(tier),
      again_(std::move(again)),
      shard_(stage, process_, 0, incarnation_,
             {[this](const roles::ShardReport& report) {
                stage_.world.after({}, process_, [this, report] { from_below(below::Reported{{}, report}); });
              },
              [this](const below::Input& input) { from_below(input); }},
             true) {
  stage.world.note(process_->name, "starts");
  client_.emplace(
      stage.broker, process_, tier.id(), machine_.will(),
      Broker::Client::Handlers{
          [this](bool up) { from_below(up ? below::Input(roles::BrokerUp{}) : roles::BrokerDown{}); },
          [this](const Publication& publication) { hear(publication); }});
  tick();
}

void MiddleProcess::tick() {
  stage_.world.after(stage_.tick(), process_, [this] {
    tick();
    from_below(roles::Tick{});
  });
}

void MiddleProcess::hear(const Publication& publication) {
  if (const auto* presence = std::get_if<roles::Presence>(&publication))
    return from_below(below::Heard{*presence});
  const roles::Notice& notice = std::get<below::Notify>(publication).notice;
  const auto* beacon = std::get_if<roles::Beacon>(&notice);
  beacon != nullptr && beacon->realm == tier_.realm() ? from_below(below::Sighted{*beacon})
                                                      : from_above(above::Noticed{notice});
}

void MiddleProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  client_.reset();
  shard_.close();
  uplink_.hang_up();
}

void MiddleProcess::perform_all(const roles::middle::Actions& actions) {
  for (const roles::middle::Action& action : actions) {
    if (process_->alive) std::visit([this](const auto& each) { perform(each); }, action);
  }
}

void MiddleProcess::perform(const above::Tell& tell) {
  ++stage_.actions;
  transcribe(stage_.world, process_->name, above::Action(tell));
  uplink_.tell(tell);
}

void MiddleProcess::perform(const above::Allreduce& own) {
  const Symbol mean = with_residual(symbol_in(own.payload), own.residual);
  stage_.world.after(Duration(10), process_, [this, mean, view = machine_.view()] {
    from_above(above::Transferred{view, mean, residual_of(mean, stage_.job)});
  });
}

void MiddleProcess::perform(const above::Restore& restore) {
  stage_.world.after(Duration(10), process_,
                     [this, restored = stage_.disks[tier_.id()].read(restore)] { from_above(restored); });
}

void MiddleProcess::perform(const above::SaveResidual& save) {
  stage_.disks[tier_.id()].save(save);
  stage_.world.after(Duration(10), process_,
                     [this, serial = save.serial] { from_above(above::ResidualSaved{serial}); });
}

void MiddleProcess::perform(const below::Action& action) {
  if (!std::holds_alternative<below::Notify>(action)) ++stage_.actions;
  transcribe(stage_.world, process_->name, action);
  std::visit([&](const auto& each) { perform_below(each); }, action);
}

void MiddleProcess::perform_below(const below::Record& record) {
  transcribe(stage_.world, process_->name, record.event);
  stage_.check(&Checker::middle_records, record.event);
  if (std::holds_alternative<roles::events::Leave>(record.event)) lost_members_ = true;
}

void MiddleProcess::perform_below(const roles::Exit& exit) {
  stage_.world.note(process_->name, "exits: {}", exit.cause);
  client_.value().withdraw_will();
  die();
  if (exit.outcome == roles::Exit::Outcome::again) return stage_.world.after(Duration(100), again_);
  exit_ = exit;
}

}  // namespace fedring::simulation
