#include "orchestrator/simulation/processes/simulated_shard.hpp"

#include <bit>
#include <utility>

namespace fedring::simulation {

using namespace roles::aggregator;

SimulatedShard::SimulatedShard(Environment& env, ProcessRef process, std::size_t index,
                               roles::Incarnation coordinator, Handlers handlers, bool is_middle)
    : env_(env),
      process_(std::move(process)),
      index_(index),
      coordinator_(coordinator),
      handlers_(std::move(handlers)),
      is_middle_(is_middle),
      address_(fmt::format("{}:{}", process_->name, env.new_incarnation().value)) {
  env.shards[address_] = this;
}

void SimulatedShard::close() {
  closed_ = true;
  env_.shards.erase(address_);
  links_.clear();
}

SimulatedShard::LinkId SimulatedShard::accept(Socket socket, std::function<void(const Downward&)> hear) {
  const LinkId link = last_link_ = last_link_.next();
  socket.on_close([this, link] {
    hang_up(link);
    if (handlers_.coordinator) handlers_.coordinator(LinkLost{link});
  });
  links_.emplace(link, Connection{std::move(socket), std::move(hear)});
  return link;
}

void SimulatedShard::perform(const Command& command) {
  if (command.link) return say(command.link, command.order);
  env_.world.after({}, process_, [this, order = command.order] { obey(order); });
}

void SimulatedShard::say(LinkId link, const Downward& message, Duration bulk) {
  if (const auto found = links_.find(link); found != links_.end())
    found->second.socket.send([hear = found->second.hear, message] { hear(message); }, bulk);
}

void SimulatedShard::hang_up(LinkId link) {
  links_.erase(link);
  dispatcher_.lose(link);
}

void SimulatedShard::hear(LinkId link, const roles::Upstream& message) {
  const auto* hello = std::get_if<roles::Hello>(&message);
  if (hello != nullptr) {
    links_.at(link).hello = *hello;
    say(link, roles::HelloReply{});
  } else if (const auto announced = roles::upload_announced_by(message)) {
    expect(links_.at(link).hello, *announced);
  }
  if (handlers_.coordinator && roles::shard::concerns_coordinator(message))
    handlers_.coordinator(Received{link, message});
  if (hello != nullptr && links_.contains(link)) perform(dispatcher_.greet(link, *hello));
}

void SimulatedShard::hear(LinkId link, const roles::ShardReport& report) const {
  handlers_.coordinator(Reported{link, report});
}

void SimulatedShard::expect(const roles::Hello& sender, const roles::AnnouncedUpload& announced) {
  uploads_.expect(sender, announced);
  if (const auto upload = uploads_.find({sender.id, sender.incarnation, announced.serial}))
    upload->tensors.base_version = announced.base_version;
}

void SimulatedShard::land(LinkId link, roles::CommitSerial serial, const Symbol& tensors) {
  const roles::Hello& sender = links_.at(link).hello;
  const Uploads::Shared upload = uploads_.find({sender.id, sender.incarnation, serial});
  if (!upload) return;
  if (!std::exchange(upload->tensors.is_awaited, false))
    return require(upload->tensors.symbol.bits == tensors.bits, "{} sent two results under one serial",
                   sender.id.text());
  env_.world.note(process_->name, "has the whole upload of {}", sender.id.text());
  upload->tensors.symbol = tensors;
  upload->finite = tensors.finite;
  uploads_.report_if_whole(*upload);
  aggregate_if_due();
}

void SimulatedShard::obey(const roles::Order& order) {
  if (closed_) return;
  std::visit([this](const auto& alternative) { on(alternative); }, order);
  perform(dispatcher_.obey(order));
}

void SimulatedShard::on(const roles::Load& load) {
  models_.next = {load.candidate};
  waiting_.reset();
  if (load.parent_model.has_value()) return make(symbol_in(load.parent_model).bits, {});
  const std::uint64_t first =
      load.initial_weights ? uploads_.find_or_add(*load.initial_weights, true)->tensors.symbol.bits : 1;
  make(load.checkpoint ? env_.saved_parts.at(index_) : mix(first, index_), env_.pace() / 15, Symbol{first});
}

void SimulatedShard::on(const roles::Aggregate& aggregate) {
  models_.next = {aggregate.candidate};
  waiting_.reset();
  if (!uploads_.take_terms(aggregate).empty()) waiting_ = aggregate;
  aggregate_if_due();
}

void SimulatedShard::aggregate_if_due() {
  if (!waiting_) return;
  std::vector<WeightedSymbol> terms;
  for (const roles::Aggregate::Term& term : waiting_->terms) {
    const Uploads::Shared upload = uploads_.find(term.upload);
    if (!upload || !upload->tensors.is_whole() || !upload->finite) return;
    terms.push_back({upload->tensors.symbol, term.weight, upload->tensors.base_version});
  }
  const roles::Aggregate aggregate = std::exchange(waiting_, std::nullopt).value();
  env_.check(&Checker::shard_aggregates, is_middle_ ? roles::CandidateVersion{} : aggregate.candidate,
             uploads_.base_version(), terms);
  Symbol sum{is_middle_ ? 0 : mix(models_.open.bits.value(), aggregate.count),
             uploads_.base_version().model_hash};
  for (const WeightedSymbol& term : terms) {
    sum.bits = mix(mix(sum.bits, term.delta.bits), std::bit_cast<std::uint64_t>(term.weight));
    sum.samples.insert(term.delta.samples.begin(), term.delta.samples.end());
  }
  make(sum.bits, env_.pace() / 50, sum);
}

void SimulatedShard::make(std::uint64_t bits, Duration longest, const roles::Payload& tensors) {
  env_.world.after(
      env_.world.between({}, longest), process_, [this, bits, tensors, candidate = models_.next.candidate] {
        if (closed_ || models_.next.candidate != candidate) return;
        models_.next.bits = bits;
        for (const LinkId link : dispatcher_.receivers_of(candidate)) send(link, models_.next);
        handlers_.report(roles::ModelReady{.candidate = candidate, .digests = {bits}, .tensors = tensors});
      });
}

void SimulatedShard::on(const roles::BeginRound& order) {
  waiting_.reset();
  uploads_.begin_round(order);
  models_.begin_round(order);
}

void SimulatedShard::on(const roles::Write& write) {
  World& world = env_.world;
  world.after(world.between({}, env_.pace() / (env_.job.steps ? 1 : 15)), process_,
              [this, write, bits = models_.open.bits.value()] {
                env_.drafts[{coordinator_, write.finished}][index_] = bits;
                if (!closed_) handlers_.report(roles::Written{});
              });
}

void SimulatedShard::perform(const roles::shard::Dispatcher::Actions& actions) {
  for (const auto& action : actions) {
    const auto* order = std::get_if<roles::shard::SendModel>(&action);
    if (order == nullptr) {
      hang_up(std::get<HangUp>(action).link);
      continue;
    }
    say(order->link, order->part);
    if (!order->with_slices) continue;
    if (index_ == 0)
      env_.check(&Checker::model_goes_out, links_.at(order->link).hello.id, order->part.base_version.round);
    if (const Model& model = models_.of(order->part.candidate); model.bits) send(order->link, model);
  }
}

void SimulatedShard::send(LinkId link, const Model& model) {
  say(link, Slices{model.candidate, model.bits.value()}, env_.transfer_time());
}

}  // namespace fedring::simulation
