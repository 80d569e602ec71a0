#include "orchestrator/simulation/follower_process.hpp"

namespace fedring::simulation {

namespace follower = roles::follower;

FollowerProcess::FollowerProcess(Stage& stage, std::size_t index)
    : stage_(stage),
      index_(index),
      process_(std::make_shared<Process>(Process{stage.job.aggregator.shard_name(index)})),
      machine_(stage.job, index, stage.new_incarnation(), stage.world.now()) {
  stage.world.note(process_->name, "starts");
  const auto hear = [this](const Publication& publication) {
    if (const auto* notify = std::get_if<roles::aggregator::Notify>(&publication))
      feed(follower::Sighted{std::get<roles::Beacon>(notify->notice)});
  };
  client_.emplace(stage.broker, process_, std::nullopt, std::nullopt,
                  Broker::Client::Handlers{[](bool) {}, hear});
  tick();
}

void FollowerProcess::tick() {
  stage_.world.after(stage_.tick(), process_, [this] {
    tick();
    feed(roles::Tick{});
  });
}

void FollowerProcess::feed(const follower::Input& input) {
  for (const follower::Action& action : machine_.handle(input, stage_.world.now())) {
    if (!std::holds_alternative<follower::Report>(action)) ++stage_.actions;
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void FollowerProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  client_.reset();
  perform(follower::Leave{});
}

void FollowerProcess::perform(const follower::Join& join) {
  stage_.world.note(process_->name, "dials the lead");
  roles::Enlist enlist = join.enlist;
  const auto report = [this](const roles::ShardReport& news) { perform(follower::Report{news}); };
  enlist.address =
      shards_.emplace_back(stage_, process_, index_, enlist.lead, SimulatedShard::Handlers{report}).address();
  enlist.folder = enlist.lead;

  const auto listener = stage_.shards.find(join.lead);
  lead_ = listener == stage_.shards.end() ? nullptr : listener->second;
  auto [near, far] = stage_.network.connect(process_, lead_ != nullptr ? lead_->process() : stage_.nobody);
  socket_.emplace(std::move(near)).on_close([this] { feed(follower::LeadLost{"connection reset"}); });
  if (lead_ == nullptr) return;
  link_ = lead_->accept(std::move(far), [this](const SimulatedShard::Downward& message) {
    feed(follower::Ordered{std::get<roles::Order>(message)});
  });
  socket_->send([lead = lead_, link = link_, enlist] { lead->hear(link, roles::Upstream(enlist)); });
}

void FollowerProcess::perform(const follower::Leave& /*leave*/) {
  socket_.reset();
  if (!shards_.empty()) shards_.back().close();
}

void FollowerProcess::perform(const follower::Report& report) {
  socket_.value().send([lead = lead_, link = link_, report] { lead->hear(link, report.report); });
}

void FollowerProcess::perform(const roles::Exit& exit) {
  stage_.world.note(process_->name, "exits: {}", exit.cause);
  exit_ = exit;
  die();
}

}  // namespace fedring::simulation
