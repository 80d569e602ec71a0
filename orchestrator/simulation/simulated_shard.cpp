#include "orchestrator/simulation/simulated_shard.hpp"

#include <bit>
#include <utility>

namespace fedring::simulation {

using namespace roles::aggregator;

SimulatedShard::SimulatedShard(Stage& stage, ProcessRef process, std::size_t index, roles::Incarnation lead,
                               Handlers handlers, bool is_middle)
    : stage_(stage),
      process_(std::move(process)),
      index_(index),
      lead_(lead),
      handlers_(std::move(handlers)),
      is_middle_(is_middle),
      address_(fmt::format("{}:{}", process_->name, stage.new_incarnation().value)) {
  stage.shards[address_] = this;
}

void SimulatedShard::close() {
  closed_ = true;
  stage_.shards.erase(address_);
  links_.clear();
}

SimulatedShard::LinkId SimulatedShard::accept(Socket socket, std::function<void(const Downward&)> hear) {
  const LinkId link = last_link_ = last_link_.next();
  socket.on_close([this, link] {
    hang_up(link);
    if (handlers_.lead) handlers_.lead(LinkLost{link});
  });
  links_.emplace(link, Connection{std::move(socket), std::move(hear)});
  return link;
}

void SimulatedShard::perform(const Command& command) {
  if (command.link) return say(command.link, command.order);
  stage_.world.after({}, process_, [this, order = command.order] { obey(order); });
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
    say(link, roles::Greeting{});
  } else if (const auto* pledge = std::get_if<roles::Pledge>(&message)) {
    expect(link, pledge->serial, pledge->basis, true);
  } else if (const auto* commit = std::get_if<roles::Commit>(&message)) {
    expect(link, commit->serial, commit->basis, !commit->summary.shares.empty());
  } else if (std::holds_alternative<roles::Seed>(message)) {
    return expect(link, {}, {}, true);
  }
  if (handlers_.lead) handlers_.lead(Received{link, message});
  if (hello != nullptr && links_.contains(link)) perform(dispatcher_.greet(link, *hello));
}

void SimulatedShard::hear(LinkId link, const roles::ShardReport& report) const {
  handlers_.lead(Reported{link, report});
}

void SimulatedShard::expect(LinkId link, roles::Serial serial, const roles::Basis& basis, bool has_tensors) {
  const roles::Hello& sender = links_.at(link).hello;
  if (basis != basis_ && !std::ranges::binary_search(under_way_, basis.round)) return;
  uploads_.try_emplace({sender.id, sender.incarnation, serial}, Upload{basis});
  if (!has_tensors) land(link, serial, {});
}

void SimulatedShard::land(LinkId link, roles::Serial serial, const Symbol& tensors) {
  const roles::Hello& sender = links_.at(link).hello;
  const auto upload = uploads_.find({sender.id, sender.incarnation, serial});
  if (upload == uploads_.end()) return;
  if (upload->second.tensors) {
    return require(upload->second.tensors->bits == tensors.bits, "{} sent two results under one serial",
                   sender.id.text());
  }
  upload->second.tensors = tensors;
  handlers_.report(roles::Holds{.upload = upload->first,
                                .round = upload->second.basis.round,
                                .finite = tensors.finite,
                                .has_tensors = tensors.bits != 0});
  fold_if_due();
}

void SimulatedShard::obey(const roles::Order& order) {
  if (closed_) return;
  std::visit([this](const auto& alternative) { on(alternative); }, order);
  perform(dispatcher_.obey(order));
}

void SimulatedShard::on(const roles::Load& load) {
  next_ = {load.edition};
  waiting_.reset();
  if (load.handed.has_value()) return make(symbol_in(load.handed).bits, {});
  const std::uint64_t first = load.seed ? uploads_.at(*load.seed).tensors.value().bits : 1;
  make(load.checkpoint ? stage_.saved_parts.at(index_) : mix(first, index_), stage_.pace() / 15,
       Symbol{first});
}

void SimulatedShard::on(const roles::Fold& fold) {
  next_ = {fold.edition};
  waiting_ = fold;
  fold_if_due();
}

void SimulatedShard::fold_if_due() {
  if (!waiting_) return;
  std::vector<WeightedSymbol> terms;
  for (const roles::Fold::Term& term : waiting_->terms) {
    const auto upload = uploads_.find(term.upload);
    if (upload == uploads_.end() || !upload->second.tensors || !upload->second.tensors.value().finite) return;
    terms.push_back({upload->second.tensors.value(), term.weight, upload->second.basis});
    upload->second.spent = true;
  }
  const roles::Fold fold = std::exchange(waiting_, std::nullopt).value();
  stage_.check(&Checker::shard_folds, is_middle_ ? roles::Edition{} : fold.edition, basis_, terms);
  Symbol sum{is_middle_ ? 0 : mix(open_.bits.value(), fold.count), basis_.model_hash};
  for (const WeightedSymbol& term : terms) {
    sum.bits = mix(mix(sum.bits, term.change.bits), std::bit_cast<std::uint64_t>(term.weight));
    sum.samples.insert(term.change.samples.begin(), term.change.samples.end());
  }
  make(sum.bits, stage_.pace() / 50, sum);
}

void SimulatedShard::make(std::uint64_t bits, Duration longest, const roles::Payload& tensors) {
  stage_.world.after(stage_.world.between({}, longest), process_,
                     [this, bits, tensors, edition = next_.edition] {
                       if (closed_ || next_.edition != edition) return;
                       next_.bits = bits;
                       for (const auto& [link, connection] : links_) {
                         if (connection.edition == edition) send(link, next_);
                       }
                       handlers_.report(roles::Made{.edition = edition, .seals = {bits}, .tensors = tensors});
                     });
}

void SimulatedShard::on(const roles::Turn& turn) {
  under_way_ = turn.under_way;
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second.spent || !std::ranges::binary_search(under_way_, entry.second.basis.round);
  });
  waiting_.reset();
  if (const Model made = std::exchange(next_, {}); made.edition == turn.edition) open_ = made;
  open_.edition = turn.edition;
  basis_ = turn.basis;
}

void SimulatedShard::on(const roles::Write& write) {
  World& world = stage_.world;
  world.after(world.between({}, stage_.pace() / (stage_.job.steps ? 1 : 15)), process_,
              [this, write, bits = open_.bits.value()] {
                stage_.drafts[{lead_, write.finished}][index_] = bits;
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
    const auto& part = std::get<roles::Part>(tell->message);
    say(tell->link, tell->message);
    Connection& connection = links_.at(tell->link);
    if (part.state == roles::Part::State::held ||
        std::exchange(connection.edition, part.edition) == part.edition)
      continue;
    if (index_ == 0) stage_.check(&Checker::model_goes_out, connection.hello.id, part.basis.round);
    if (const Model& model = part.edition == next_.edition ? next_ : open_; model.bits)
      send(tell->link, model);
  }
}

void SimulatedShard::send(LinkId link, const Model& model) {
  say(link, Slices{model.edition, model.bits.value()}, stage_.transfer_time());
}

}  // namespace fedring::simulation
