#include "orchestrator/simulation/aggregator_process.hpp"

#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::aggregator;

Machine::Beginning beginning(const Stage& stage, roles::Incarnation incarnation,
                             const Machine::Legacy& legacy, const std::string& address) {
  Machine::Beginning start{
      .incarnation = incarnation, .legacy = legacy, .address = address, .resumed = stage.checkpoint};
  if (stage.checkpoint) {
    start.tensors = stage.tensors;
  } else if (stage.job.init) {
    start.init = {stage.tensors.front()};
  }
  return start;
}

}  // namespace

AggregatorProcess::AggregatorProcess(Stage& stage, const Legacy& legacy, Again again)
    : stage_(stage),
      incarnation_(stage.new_incarnation()),
      again_(std::move(again)),
      shard_(stage, process_, 0, incarnation_,
             {[this](const roles::ShardReport& report) {
                stage_.world.after({}, process_, [this, report] { feed(Reported{{}, report}); });
              },
              [this](const Input& input) { feed(input); }}),
      machine_(job::Tier(stage.job), beginning(stage, incarnation_, legacy, shard_.address()),
               stage.world.now()) {
  stage.world.note(process_->name, "starts");
  stage.check(&Checker::aggregator_starts, stage.checkpoint);
  for (auto& [id, disk] : stage.disks)
    disk.note_resume(stage.checkpoint ? stage.checkpoint->finished : roles::Round{});
  client_.emplace(stage.broker, process_, std::nullopt, Notify{{}, machine_.will()},
                  Broker::Client::Handlers{
                      [this](bool up) { feed(up ? Input(roles::BrokerUp{}) : Input(roles::BrokerDown{})); },
                      [this](const Publication& publication) { hear(publication); }});
  tick();
}

void AggregatorProcess::tick() {
  stage_.world.after(stage_.tick(), process_, [this] {
    tick();
    feed(roles::Tick{});
  });
}

void AggregatorProcess::hear(const Publication& publication) {
  if (const auto* presence = std::get_if<roles::Presence>(&publication)) return feed(Heard{*presence});
  feed(Sighted{std::get<roles::Beacon>(std::get<Notify>(publication).notice)});
}

void AggregatorProcess::feed(const Input& input) {
  for (const Action& action : machine_.handle(input, stage_.world.now())) {
    if (!std::holds_alternative<Notify>(action)) ++stage_.actions;
    transcribe(stage_.world, process_->name, action);
    stage_.check(&Checker::aggregator_does, action);
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void AggregatorProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  client_.reset();
  shard_.close();
}

// The checkpoint becomes safe a moment before the aggregator knows it, and it may die in between.
void AggregatorProcess::perform(const Save& save) {
  World& world = stage_.world;
  world.after(world.between({}, stage_.pace() / 15), process_, [this, save, &world] {
    ++stage_.actions;
    world.note(process_->name, "has the checkpoint of round {} on disk", save.progress.finished.value);
    stage_.checkpoint = save.progress;
    stage_.saved_parts = stage_.drafts.at({incarnation_, save.progress.finished});
    std::uint64_t bits = 0;
    for (const auto& [shard, part] : stage_.saved_parts) bits += part;
    stage_.check(&Checker::checkpoint_is_safe, save.progress, bits);
    for (const roles::events::Event& event : save.events) log(event);  // A restart would append them.
    world.after(world.between({}, stage_.pace() / 100), process_, [this] { feed(Saved{}); });
  });
}

void AggregatorProcess::log(const roles::events::Event& event) {
  transcribe(stage_.world, process_->name, event);
  stage_.check(&Checker::logged, event);
  if (std::holds_alternative<roles::events::Leave>(event)) lost_members_ = true;
  if (const auto* end = std::get_if<roles::events::RoundEnd>(&event)) {
    std::size_t trainers = 0;
    for (const auto& commit : end->commits) trainers += commit.trainers.size();
    if (trainers < stage_.job.expected_trainers().size()) lost_members_ = true;
  }
}

void AggregatorProcess::perform(const roles::Exit& exit) {
  stage_.world.note(process_->name, "exits: {}", exit.cause);
  client_.value().withdraw_will();
  die();
  if (exit.outcome == roles::Exit::Outcome::again)
    return stage_.world.after(Duration(100), [this] { again_(machine_.legacy()); });
  exit_ = exit;
}

}  // namespace fedring::simulation
