#include "roles/middle/machine.hpp"

namespace fedring::roles::middle {

Machine::Machine(job::Tier tier, Incarnation incarnation, std::string address, Time now)
    : tier_(std::move(tier)),
      incarnation_(incarnation),
      address_(std::move(address)),
      now_(now),
      above_(tier_.job(), {tier_.id(), incarnation, address_}, {}, {}, now) {}

// The trainers below each detect their own stalls, so the machine above is told of progress at every tick.
Actions Machine::from_below(const aggregator::Input& input, Time now) {
  now_ = now;
  if (std::holds_alternative<Tick>(input)) {
    if (below_ && !ended_) describe();
    for_above_.insert(for_above_.end(), {trainer::Advanced{}, Tick{}});
  } else if (std::holds_alternative<BrokerUp>(input) || std::holds_alternative<BrokerDown>(input)) {
    has_broker_ = std::holds_alternative<BrokerUp>(input);
    for_above_.push_back(has_broker_ ? trainer::Input(BrokerUp{}) : BrokerDown{});
  } else if (const auto* stop = std::get_if<Stop>(&input)) {
    for_above_.emplace_back(*stop);
  } else if (const auto* error = std::get_if<FatalError>(&input); error != nullptr && !below_) {
    take(aggregator::Actions{Exit{Exit::Outcome::failed, error->cause}});
  }
  for_below_.push_back(input);
  return settle();
}

Actions Machine::from_above(const trainer::Input& input, Time now) {
  now_ = now;
  for_above_.push_back(input);
  if (const auto* noticed = std::get_if<trainer::Noticed>(&input)) {
    if (const auto* handshake = std::get_if<Handshake>(&noticed->notice)) for_below_.emplace_back(*handshake);
  }
  const auto* told = std::get_if<trainer::Told>(&input);
  if (told != nullptr && std::holds_alternative<InitialWeightsRequest>(told->message))
    for_below_.emplace_back(aggregator::InitialWeightsWanted{});
  return settle();
}

// Inputs for the machine below go first, so that no result is taken for that of a later round.
Actions Machine::settle() {
  const auto next_of = [](auto& queue) {
    auto input = std::move(queue.front());
    queue.pop_front();
    return input;
  };
  while (!ended_ && !(for_above_.empty() && for_below_.empty())) {
    if (for_below_.empty()) {
      take(above_.handle(next_of(for_above_), now_));
      follow_run();
    } else if (const aggregator::Input input = next_of(for_below_); below_) {
      take(below_->handle(input, now_));
      pass_up();
    }
  }
  for_above_.clear();
  for_below_.clear();
  return std::exchange(actions_, {});
}

// The heartbeats of the machine below name the root's run. So its trainers tell a restart from a new run just
// as the root's trainers do.
void Machine::follow_run() {
  const AggregatorHeartbeat& parent = above_.aggregator();
  if (ended_ || !parent.incarnation) return;
  if (!below_) {
    below_.emplace(tier_,
                   aggregator::Machine::Start{
                       .incarnation = incarnation_, .restart_state = {parent.run}, .address = address_},
                   now_);
    if (has_broker_) for_below_.emplace_back(BrokerUp{});
  } else if (parent.run != below_->restart_state().run) {
    for_below_.emplace_back(Shutdown{Exit::Outcome::again, "the job has been started afresh"});
  }
}

void Machine::take(const trainer::Actions& actions) {
  for (const trainer::Action& action : actions)
    std::visit([this](const auto& each) { perform(each); }, action);
}

void Machine::take(const aggregator::Actions& actions) {
  bool has_event = false;
  for (const aggregator::Action& action : actions) {
    if (const auto* exit = std::get_if<Exit>(&action)) {
      ended_ = true;
      take(above_.handle(Stop{exit->cause}, now_));
    }
    has_event = has_event || std::holds_alternative<aggregator::Record>(action);
    actions_.emplace_back(action);
  }
  if (has_event && !ended_) describe();
}

void Machine::describe() { take(above_.describe(below_.value().roster(), below_.value().is_able())); }

void Machine::pass_up() {
  auto [tensors, columns, config, initial_weights, summary, update] = below_.value().take_for_parent();
  if (ended_) return;
  if (tensors) take(above_.apply(tensors_ = *std::move(tensors), columns, std::move(config)));
  if (initial_weights) take(above_.offer_initial_weights(initial_weights));
  if (summary) {
    for_above_.emplace_back(trainer::Trained{
        .ticket = ticket_, .report = {.training = {summary->samples()}}, .update = update, .below = summary});
  }
}

void Machine::perform(const trainer::Retain& retain) {
  checkpoints_ = retain.checkpoints;
  actions_.emplace_back(retain);
}

void Machine::perform(const trainer::Train& train) {
  ticket_ = train.ticket;
  for_below_.emplace_back(aggregator::ParentRound{train.base_version, train.model, above_.cutoff(),
                                                  above_.counted(), checkpoints_, train.last_eval});
}

void Machine::perform(const Exit& exit) {
  if (ended_) return;
  take(below_ ? below_->handle(Shutdown{exit.outcome, exit.cause}, now_) : aggregator::Actions{exit});
}

}  // namespace fedring::roles::middle
