#include "orchestrator/simulation/processes/simulated_ring.hpp"

#include <bit>
#include <utility>

#include "orchestrator/simulation/processes/trainer_process.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::trainer;

template <class Kind>
std::vector<Kind> all_in(const SimulatedRing::Token& token) {
  std::vector<Kind> all;
  for (const auto& operation : *token) all.push_back(std::get<Kind>(operation.value()));
  return all;
}

Symbol sum(const std::vector<Term>& terms, const Term& own) {
  Symbol result;
  for (const Term& term : terms) {
    require(term.buckets == own.buckets, "the members of a ring reduced different buckets");
    if (term.weight == 0) continue;
    const Symbol& symbol = term.symbol.value();
    result.bits = terms.size() == 1 || term.weight == 1
                      ? symbol.bits
                      : mix(mix(result.bits, symbol.bits), std::bit_cast<std::uint64_t>(term.weight));
    result.origin = symbol.origin;
    for (const auto& [trainer, samples] : symbol.samples) result.samples[trainer] += samples;
  }
  result.buckets = own.buckets.size();
  if (own.sum) {
    require(symbol_in(own.sum).bits == result.bits, "the buckets of a step came from different contributors");
    result.buckets += symbol_in(own.sum).buckets;
  }
  return result;
}

}  // namespace

SimulatedRing::SimulatedRing(Environment& env, ProcessRef process, FormRing form, Feed feed)
    : env_(env),
      process_(std::move(process)),
      form_(std::move(form)),
      feed_(std::move(feed)),
      has_nccl_id_(form_.view.backend != job::Backend::nccl) {
  if (!has_nccl_id_ && form_.rank.value == 0) report(NcclIdMade{view(), std::to_string(view().value)});
  if (size() == 1) return;
  const auto listener = env.trainers.find(form_.view.members[neighbour(1).value].address);
  TrainerProcess* next_member = listener == env.trainers.end() ? nullptr : listener->second;
  auto [near, far] =
      env.network.connect(process_, next_member != nullptr ? next_member->process() : env.nobody);
  next_.emplace(std::move(near)).on_close([this] { fail(neighbour(1), "connection reset"); });
  deliver_ = [](const Token&) {};
  if (next_member != nullptr) {
    const std::weak_ptr<Inbound> inbound = next_member->accept(view(), std::move(far));
    next_->send([next_member, view = view()] { next_member->receive_hello(view); });
    deliver_ = [next_member, inbound](const Token& token) {
      inbound.lock()->tokens.push_back(token);
      next_member->wake_ring();
    };
  }
  env.world.after(env.job.failure_timeout + roles::reconnect_time, process_, alive_.wrap([this] {
    if (!previous_) fail(neighbour(size() - 1), "it did not connect");
  }));
}

void SimulatedRing::connect(std::shared_ptr<Inbound> previous) {
  previous_ = std::move(previous);
  proceed();
}

void SimulatedRing::set_nccl_id(const std::string& id) {
  require(id == std::to_string(view().value), "a ring was given the NCCL id of another view");
  has_nccl_id_ = true;
  proceed();
}

// A broadcast makes one lap from its source. Any other operation makes one lap to gather and one to hand out.
// Its first member changes each time, so that any member may be the first to finish.
void SimulatedRing::begin(Operation operation) {
  require(!operation_, "a trainer began a ring operation while another was under way");
  if (failure_) return report(*failure_);
  const auto* broadcast = std::get_if<Share>(&operation);
  const std::size_t start =
      broadcast != nullptr ? broadcast->source.value : mix(view().value, ++count_) % size();
  place_ = (form_.rank.value + size() - start) % size();
  operation_ = std::move(operation);
  added_ = false;
  proceed();
}

void SimulatedRing::proceed() {
  while (operation_ && (previous_ || size() == 1) &&
         (has_nccl_id_ || std::holds_alternative<ExchangeState>(*operation_))) {
    Token token;
    if (place_ == 0 && !added_) {
      token = std::make_shared<Token::element_type>(size());
    } else if (!previous_->tokens.empty()) {
      token = previous_->tokens.front();
      previous_->tokens.pop_front();
    } else {
      if (previous_->closed) fail(neighbour(size() - 1), "connection reset");
      return;
    }

    const bool handing_out = added_ || std::holds_alternative<Share>(*operation_);
    const bool last = place_ + (added_ ? 2 : 1) == size();
    if (!added_) add_own(token);
    if (size() > 1 && !(handing_out && last)) pass_on(token);
    if (handing_out || last) finish(token);
  }
}

void SimulatedRing::add_own(const Token& token) {
  const Operation& own = (*token)[form_.rank.value].emplace(operation_.value());
  const std::optional<Operation>& first = (*token)[neighbour(size() - place_).value];
  require(first && first->index() == own.index(), "the members of a ring disagree on what to do");
  added_ = true;
  if (place_ + 1 == size() && std::holds_alternative<Term>(own))
    env_.check(&Checker::ring_reduces, all_in<Term>(token));
  if (place_ + 1 == size() && std::holds_alternative<RowMove>(own)) check_owners(all_in<RowMove>(token));
}

void SimulatedRing::pass_on(const Token& token) {
  const bool bulk = !std::holds_alternative<ExchangeState>(operation_.value());
  const Duration time =
      bulk ? env_.world.between(Duration(1), env_.pace() / 50 / size() + Duration(1)) : Duration{};
  next_.value().send([deliver = deliver_, token] { deliver(token); }, time);
}

void SimulatedRing::finish(const Token& token) {
  const Operation operation = std::exchange(operation_, std::nullopt).value();
  if (const auto* share = std::get_if<Share>(&operation)) {
    const Share& source = std::get<Share>((*token)[share->source.value].value());
    require(source.tensors.index() == share->tensors.index(),
            "the members of a ring disagree on what to share");
    report(Transferred{view(), source.tensors});
  } else if (const auto* own = std::get_if<Term>(&operation)) {
    const Symbol mean = sum(all_in<Term>(token), *own);
    report(own->buckets.empty() ? Transferred{view(), handle_on<update::Update>(mean)}
                                : Transferred{view(), handle_on<update::Gradient>(mean)});
  } else if (const auto* move = std::get_if<RowMove>(&operation)) {
    report(Transferred{view(), move->outcome});
  } else {
    StatesExchanged exchanged{view()};
    for (ExchangeState& exchange : all_in<ExchangeState>(token))
      exchanged.members.push_back(std::move(exchange.state));
    report(std::move(exchanged));
  }
}

void SimulatedRing::fail(roles::Rank peer, const char* cause) {
  if (failure_) return;
  failure_ = {view(), peer, cause};
  if (std::exchange(operation_, std::nullopt)) report(*failure_);
}

void SimulatedRing::report(Input input) {
  env_.world.after(Duration(10), process_, [feed = feed_, input = std::move(input)] { feed(input); });
}

}  // namespace fedring::simulation
