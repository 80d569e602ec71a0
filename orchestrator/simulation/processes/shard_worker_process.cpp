#include "orchestrator/simulation/processes/shard_worker_process.hpp"

namespace fedring::simulation {

namespace shard_worker = roles::shard_worker;

ShardWorkerProcess::ShardWorkerProcess(Environment& env, std::size_t index)
    : env_(env),
      index_(index),
      process_(std::make_shared<Process>(Process{env.job.aggregator.shard_name(index)})),
      machine_(env.job, index, env.new_incarnation(), env.world.now()) {
  env.world.note(process_->name, "starts");
  const auto hear = [this](const Publication& publication) {
    feed(shard_worker::AggregatorHeard{
        std::get<roles::AggregatorHeartbeat>(std::get<roles::Notice>(publication.message))});
  };
  client_.emplace(env.broker, process_, roles::subscriptions_of_shard_worker(env.job), std::nullopt,
                  Broker::Client::Handlers{[](bool) {}, hear});
  tick();
}

void ShardWorkerProcess::tick() {
  env_.world.after(env_.tick(), process_, [this] {
    tick();
    feed(roles::Tick{});
  });
}

void ShardWorkerProcess::feed(const shard_worker::Input& input) {
  for (const shard_worker::Action& action : machine_.handle(input, env_.world.now())) {
    if (!std::holds_alternative<shard_worker::Report>(action)) ++env_.actions;
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void ShardWorkerProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  client_.reset();
  perform(shard_worker::Leave{});
}

void ShardWorkerProcess::perform(const shard_worker::Join& join) {
  env_.world.note(process_->name, "dials the coordinator");
  roles::RegisterShard registration = join.registration;
  const auto report = [this](const roles::ShardReport& news) { perform(shard_worker::Report{news}); };
  registration.address =
      shards_.emplace_back(env_, process_, index_, registration.coordinator, SimulatedShard::Handlers{report})
          .address();
  registration.folder = registration.coordinator;

  const auto listener = env_.shards.find(join.coordinator);
  coordinator_ = listener == env_.shards.end() ? nullptr : listener->second;
  auto [near, far] =
      env_.network.connect(process_, coordinator_ != nullptr ? coordinator_->process() : env_.nobody);
  socket_.emplace(std::move(near)).on_close([this] {
    feed(shard_worker::CoordinatorLost{"connection reset"});
  });
  if (coordinator_ == nullptr) return;
  link_ = coordinator_->accept(std::move(far), [this](const SimulatedShard::Downward& message) {
    feed(shard_worker::Ordered{std::get<roles::Order>(message)});
  });
  socket_->send([coordinator = coordinator_, link = link_, registration] {
    coordinator->hear(link, roles::Upstream(registration));
  });
}

void ShardWorkerProcess::perform(const shard_worker::Leave& /*leave*/) {
  socket_.reset();
  if (!shards_.empty()) shards_.back().close();
}

void ShardWorkerProcess::perform(const shard_worker::Report& report) {
  socket_.value().send(
      [coordinator = coordinator_, link = link_, report] { coordinator->hear(link, report.report); });
}

void ShardWorkerProcess::perform(const roles::Exit& exit) {
  env_.world.note(process_->name, "exits: {}", exit.cause);
  exit_ = exit;
  die();
}

}  // namespace fedring::simulation
