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
  } else if (const auto* begin_commit = std::get_if<roles::BeginCommit>(&message)) {
    expect(link, begin_commit->serial, begin_commit->base_version, true);
  } else if (const auto* commit = std::get_if<roles::Commit>(&message)) {
    expect(link, commit->serial, commit->base_version, !commit->summary.shares.empty());
  } else if (std::holds_alternative<roles::InitialWeights>(message)) {
    return expect(link, {}, {}, true);
  }
  if (handlers_.coordinator) handlers_.coordinator(Received{link, message});
  if (hello != nullptr && links_.contains(link)) perform(dispatcher_.greet(link, *hello));
}

void SimulatedShard::hear(LinkId link, const roles::ShardReport& report) const {
  handlers_.coordinator(Reported{link, report});
}

void SimulatedShard::expect(LinkId link, roles::CommitSerial serial, const roles::BaseVersion& base_version,
                            bool has_tensors) {
  const roles::Hello& sender = links_.at(link).hello;
  if (base_version != base_version_ && !std::ranges::binary_search(under_way_, base_version.round)) return;
  uploads_.try_emplace({sender.id, sender.incarnation, serial}, Upload{base_version});
  if (!has_tensors) land(link, serial, {});
}

void SimulatedShard::land(LinkId link, roles::CommitSerial serial, const Symbol& tensors) {
  const roles::Hello& sender = links_.at(link).hello;
  const auto upload = uploads_.find({sender.id, sender.incarnation, serial});
  if (upload == uploads_.end()) return;
  if (upload->second.tensors) {
    return require(upload->second.tensors->bits == tensors.bits, "{} sent two results under one serial",
                   sender.id.text());
  }
  upload->second.tensors = tensors;
  handlers_.report(roles::UploadReceived{.upload = upload->first,
                                         .round = upload->second.base_version.round,
                                         .finite = tensors.finite,
                                         .has_tensors = tensors.bits != 0});
  aggregate_if_due();
}

void SimulatedShard::obey(const roles::Order& order) {
  if (closed_) return;
  std::visit([this](const auto& alternative) { on(alternative); }, order);
  perform(dispatcher_.obey(order));
}

void SimulatedShard::on(const roles::Load& load) {
  next_ = {load.candidate};
  waiting_.reset();
  if (load.parent_model.has_value()) return make(symbol_in(load.parent_model).bits, {});
  const std::uint64_t first =
      load.initial_weights ? uploads_.at(*load.initial_weights).tensors.value().bits : 1;
  make(load.checkpoint ? env_.saved_parts.at(index_) : mix(first, index_), env_.pace() / 15, Symbol{first});
}

void SimulatedShard::on(const roles::Aggregate& aggregate) {
  next_ = {aggregate.candidate};
  waiting_ = aggregate;
  aggregate_if_due();
}

void SimulatedShard::aggregate_if_due() {
  if (!waiting_) return;
  std::vector<WeightedSymbol> terms;
  for (const roles::Aggregate::Term& term : waiting_->terms) {
    const auto upload = uploads_.find(term.upload);
    if (upload == uploads_.end() || !upload->second.tensors || !upload->second.tensors.value().finite) return;
    terms.push_back({upload->second.tensors.value(), term.weight, upload->second.base_version});
    upload->second.spent = true;
  }
  const roles::Aggregate aggregate = std::exchange(waiting_, std::nullopt).value();
  env_.check(&Checker::shard_aggregates, is_middle_ ? roles::CandidateVersion{} : aggregate.candidate,
             base_version_, terms);
  Symbol sum{is_middle_ ? 0 : mix(open_.bits.value(), aggregate.count), base_version_.model_hash};
  for (const WeightedSymbol& term : terms) {
    sum.bits = mix(mix(sum.bits, term.delta.bits), std::bit_cast<std::uint64_t>(term.weight));
    sum.samples.insert(term.delta.samples.begin(), term.delta.samples.end());
  }
  make(sum.bits, env_.pace() / 50, sum);
}

void SimulatedShard::make(std::uint64_t bits, Duration longest, const roles::Payload& tensors) {
  env_.world.after(
      env_.world.between({}, longest), process_, [this, bits, tensors, candidate = next_.candidate] {
        if (closed_ || next_.candidate != candidate) return;
        next_.bits = bits;
        for (const auto& [link, connection] : links_) {
          if (connection.candidate == candidate) send(link, next_);
        }
        handlers_.report(roles::ModelReady{.candidate = candidate, .digests = {bits}, .tensors = tensors});
      });
}

void SimulatedShard::on(const roles::BeginRound& turn) {
  under_way_ = turn.under_way;
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second.spent || !std::ranges::binary_search(under_way_, entry.second.base_version.round);
  });
  waiting_.reset();
  if (const Model made = std::exchange(next_, {}); made.candidate == turn.candidate) open_ = made;
  open_.candidate = turn.candidate;
  base_version_ = turn.base_version;
}

void SimulatedShard::on(const roles::Write& write) {
  World& world = env_.world;
  world.after(world.between({}, env_.pace() / (env_.job.steps ? 1 : 15)), process_,
              [this, write, bits = open_.bits.value()] {
                env_.drafts[{coordinator_, write.finished}][index_] = bits;
                if (!closed_) handlers_.report(roles::Written{});
              });
}

void SimulatedShard::perform(const Dispatcher::Actions& actions) {
  for (const auto& action : actions) {
    const auto* tell = std::get_if<Tell>(&action);
    if (tell == nullptr) {
      hang_up(std::get<HangUp>(action).link);
      continue;
    }
    const auto& part = std::get<roles::ModelPart>(tell->message);
    say(tell->link, tell->message);
    Connection& connection = links_.at(tell->link);
    if (part.state == roles::ModelPart::State::held ||
        std::exchange(connection.candidate, part.candidate) == part.candidate)
      continue;
    if (index_ == 0) env_.check(&Checker::model_goes_out, connection.hello.id, part.base_version.round);
    if (const Model& model = part.candidate == next_.candidate ? next_ : open_; model.bits)
      send(tell->link, model);
  }
}

void SimulatedShard::send(LinkId link, const Model& model) {
  say(link, Slices{model.candidate, model.bits.value()}, env_.transfer_time());
}

}  // namespace fedring::simulation
