#include "orchestrator/simulation/processes/aggregator_process.hpp"

#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::aggregator;

Machine::Start start_of(Environment& env, roles::Incarnation incarnation,
                        const Machine::RestartState& restart_state, const std::string& address) {
  Machine::Start start{.incarnation = incarnation,
                       .restart_state = restart_state,
                       .address = address,
                       .resumed = env.checkpoint,
                       .spent = env.spent,
                       .primitives = &env.primitives,
                       .releases = &env.aggregator_releases};
  if (env.checkpoint) {
    start.tensors = env.tensors;
  } else if (env.job.init) {
    start.init = job::InitTensors{{env.tensors.front()}};
  }
  return start;
}

}  // namespace

AggregatorProcess::AggregatorProcess(Environment& env, const RestartState& restart_state, Restart restart)
    : env_(env),
      incarnation_(env.new_incarnation()),
      restart_(std::move(restart)),
      shard_(env, process_, 0, incarnation_,
             {[this](const roles::ShardReport& report) {
                env_.world.after({}, process_, [this, report] { feed(Reported{{}, report}); });
              },
              [this](const Input& input) { feed(input); }}),
      machine_(job::Tier(env.job), start_of(env, incarnation_, restart_state, shard_.address()),
               env.world.now()) {
  env.world.note(process_->name, "starts");
  env.check(&Checker::aggregator_starts, env.checkpoint);
  for (auto& [id, disk] : env.disks)
    disk.note_resume(env.checkpoint ? env.checkpoint->finished : roles::Round{});
  client_.emplace(env.broker, process_, roles::subscriptions_of_coordinator(env.job),
                  Publication{env.topics.aggregator_heartbeat(), machine_.will()},
                  Broker::Client::Handlers{
                      [this](bool up) { feed(up ? Input(roles::BrokerUp{}) : Input(roles::BrokerDown{})); },
                      [this](const Publication& publication) { hear(publication); }});
  tick();
}

void AggregatorProcess::tick() {
  env_.world.after(env_.tick(), process_, [this] {
    tick();
    feed(roles::Tick{});
  });
}

void AggregatorProcess::hear(const Publication& publication) {
  if (const auto* heartbeat = std::get_if<roles::TrainerHeartbeat>(&publication.message))
    return feed(TrainerHeard{*heartbeat});
  feed(AggregatorHeard{std::get<roles::AggregatorHeartbeat>(std::get<roles::Notice>(publication.message))});
}

void AggregatorProcess::feed(const Input& input) {
  for (const Action& action : machine_.handle(input, env_.world.now())) {
    if (!std::holds_alternative<Notify>(action)) ++env_.actions;
    transcribe(env_.world, process_->name, action);
    env_.check(&Checker::aggregator_does, action);
    std::visit([this](const auto& alternative) { this->perform(alternative); }, action);
  }
}

void AggregatorProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  client_.reset();
  shard_.close();
}

// The checkpoint becomes safe a moment before the machine is told so, and the process may die in between.
void AggregatorProcess::perform(const Save& save) {
  World& world = env_.world;
  world.after(world.between({}, env_.pace() / 15), process_, [this, save, &world] {
    ++env_.actions;
    world.note(process_->name, "has the checkpoint of round {} on disk", save.progress.finished.value);
    env_.checkpoint = save.progress;
    env_.saved_parts = env_.drafts.at({incarnation_, save.progress.finished});
    std::uint64_t bits = 0;
    for (const auto& [shard, part] : env_.saved_parts) bits += part.bits;
    env_.check(&Checker::checkpoint_is_safe, save.progress, bits);
    for (const roles::events::Event& event : save.events) log(event);  // A restart would append them.
    world.after(world.between({}, env_.pace() / 100), process_, [this] { feed(CheckpointSaved{}); });
  });
}

void AggregatorProcess::log(const roles::events::Event& event) {
  transcribe(env_.world, process_->name, event);
  env_.check(&Checker::logged, event);
  if (std::holds_alternative<roles::events::Leave>(event)) lost_members_ = true;
  if (const auto* end = std::get_if<roles::events::RoundEnd>(&event)) {
    std::size_t trainers = 0;
    for (const auto& commit : end->commits) trainers += commit.trainers.size();
    if (trainers < env_.job.expected_trainers().size()) lost_members_ = true;
  }
}

void AggregatorProcess::perform(const roles::Exit& exit) {
  env_.world.note(process_->name, "exits: {}", exit.cause);
  client_.value().withdraw_will();
  die();
  if (exit.outcome == roles::Exit::Outcome::again)
    return env_.world.after(Duration(100), [this] { restart_(machine_.restart_state()); });
  exit_ = exit;
}

}  // namespace fedring::simulation
