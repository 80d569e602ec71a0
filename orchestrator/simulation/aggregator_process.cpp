#include "orchestrator/simulation/aggregator_process.hpp"

#include <bit>

#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::aggregator;

Machine::Beginning beginning(const Stage& stage, roles::Incarnation incarnation, const std::string& address) {
  Machine::Beginning start{.incarnation = incarnation,
                           .address = address,
                           .tensors = simulated_tensors(),
                           .resumed = stage.checkpoint};
  if (stage.checkpoint) {
    start.model_hash = stage.checkpoint->model_hash;
    start.model = Symbol{start.model_hash};
  } else if (stage.job.init) {
    start.init = simulated_tensors();
  }
  return start;
}

}  // namespace

job::Tensors simulated_tensors() { return {{.name = "w", .shape = {1}}}; }

AggregatorProcess::AggregatorProcess(Stage& stage)
    : stage_(stage),
      incarnation_(stage.new_incarnation()),
      address_(fmt::format("aggregator:{}", incarnation_.value)),
      machine_(stage.job, beginning(stage, incarnation_, address_), stage.world.now()) {
  stage.world.note(process_->name, "starts");
  stage.aggregators[address_] = this;
  stage.check(&Checker::aggregator_starts, stage.checkpoint);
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
  stage_.aggregators.erase(address_);
  client_.reset();
  uplinks_.clear();
}

AggregatorProcess::LinkId AggregatorProcess::accept(Socket socket,
                                                    std::function<void(const roles::trainer::Told&)> told) {
  const LinkId link = last_link_ = last_link_.next();
  socket.on_close([this, link] {
    uplinks_.erase(link);
    feed(LinkLost{link});
  });
  uplinks_.emplace(link, Uplink{std::move(socket), std::move(told)});
  return link;
}

void AggregatorProcess::perform(const LoadInit& /*load*/) {
  stage_.world.after(stage_.world.between({}, stage_.pace() / 15), process_,
                     [this] { feed(InitLoaded{{Symbol{1}, 1}}); });
}

void AggregatorProcess::perform(const Tell& tell) {
  const auto uplink = uplinks_.find(tell.link);
  if (uplink == uplinks_.end()) return;
  const Duration time =
      tell.model.has_value() ? stage_.world.between(Duration(1), stage_.pace() / 30) : Duration{};
  uplink->second.socket.send([told = uplink->second.told,
                              input = roles::trainer::Told{tell.message, tell.model, time}] { told(input); },
                             time);
}

void AggregatorProcess::perform(const Fold& fold) {
  Symbol next{symbol_in(fold.model).bits};
  for (const Fold::Term& term : fold.terms) {
    next.bits = mix(mix(next.bits, symbol_in(term.change).bits), std::bit_cast<std::uint64_t>(term.weight));
  }
  stage_.world.after(stage_.world.between({}, stage_.pace() / 50), process_,
                     [this, next] { feed(Folded{next, next.bits}); });
}

// The checkpoint becomes safe a moment before the aggregator knows it, and it may die in between.
void AggregatorProcess::perform(const Save& save) {
  World& world = stage_.world;
  world.after(world.between({}, stage_.pace() / 15), process_, [this, save, &world] {
    ++stage_.actions;
    world.note(process_->name, "has the checkpoint of round {} on disk", save.progress.finished.value);
    stage_.checkpoint = save.progress;
    stage_.check(&Checker::checkpoint_is_safe, save.progress);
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
  exit_ = exit;
  client_.value().withdraw_will();
  die();
}

}  // namespace fedring::simulation
