#include "orchestrator/simulation/processes/middle_process.hpp"

#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {

namespace above = roles::trainer;
namespace below = roles::aggregator;

MiddleProcess::MiddleProcess(Environment& env, const job::Tier& tier, Callback restart)
    : env_(env),
      tier_(tier),
      restart_(std::move(restart)),
      shard_(env, process_, 0, incarnation_,
             {[this](const roles::ShardReport& report) {
                env_.world.after({}, process_, [this, report] { from_below(below::Reported{{}, report}); });
              },
              [this](const below::Input& input) { from_below(input); }},
             true) {
  env.world.note(process_->name, "starts");
  client_.emplace(
      env.broker, process_, roles::subscriptions_of_middle(tier), Publication{topic_, machine_.will()},
      Broker::Client::Handlers{
          [this](bool up) { from_below(up ? below::Input(roles::BrokerUp{}) : roles::BrokerDown{}); },
          [this](const Publication& publication) { hear(publication); }});
  tick();
}

void MiddleProcess::tick() {
  env_.world.after(env_.tick(), process_, [this] {
    tick();
    from_below(roles::Tick{});
  });
}

void MiddleProcess::hear(const Publication& publication) {
  if (const auto* heartbeat = std::get_if<roles::TrainerHeartbeat>(&publication.message))
    return from_below(below::TrainerHeard{*heartbeat});
  const auto& notice = std::get<roles::Notice>(publication.message);
  if (roles::is_from_above(env_.topics, tier_, publication.topic)) return from_above(above::Noticed{notice});
  from_below(below::AggregatorHeard{std::get<roles::AggregatorHeartbeat>(notice)});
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
  ++env_.actions;
  transcribe(env_.world, process_->name, above::Action(tell));
  uplink_.tell(tell);
}

void MiddleProcess::perform(const above::Restore& restore) {
  env_.world.after(Duration(10), process_,
                   [this, restored = env_.disks[tier_.id()].read(restore)] { from_above(restored); });
}

void MiddleProcess::perform(const above::Encode& encode) {
  env_.world.after(Duration(10), process_,
                   [this, encoded = env_.disks[tier_.id()].encode(encode)] { from_above(encoded); });
}

void MiddleProcess::perform(const below::Action& action) {
  if (!std::holds_alternative<below::Notify>(action)) ++env_.actions;
  transcribe(env_.world, process_->name, action);
  std::visit([&](const auto& each) { perform_below(each); }, action);
}

void MiddleProcess::perform_below(const below::Record& record) {
  transcribe(env_.world, process_->name, record.event);
  env_.check(&Checker::middle_records, record.event);
  if (std::holds_alternative<roles::events::Leave>(record.event)) lost_members_ = true;
}

void MiddleProcess::perform_below(const roles::Exit& exit) {
  env_.world.note(process_->name, "exits: {}", exit.cause);
  client_.value().withdraw_will();
  die();
  if (exit.outcome == roles::Exit::Outcome::again) return env_.world.after(Duration(100), restart_);
  exit_ = exit;
}

}  // namespace fedring::simulation
