#include "trainer/ring.hpp"

#include <charconv>

#include "diagnostics/error.hpp"
#include "roles/wire.hpp"
#include "tensor/kernels.hpp"

namespace fedring::trainer {

using namespace roles::trainer;
using channels::Outcome;
using channels::Reduction;
using tensor::Buffer;

void Ring::after(const channels::Handle& handle, Next next) {
  handle.then([this, alive = std::weak_ptr(alive_), next = std::move(next)](const Outcome& outcome) {
    if (alive.expired()) return;
    if (!outcome.failure) return next(outcome);
    shop_.feed(RingBroke{seat_.view.number, {outcome.failure->peer}, outcome.failure->cause});
  });
}

void Ring::perform(const CallRoll& call) {
  after(collective_->exchange(roles::encode(call.position)), [this](const Outcome& outcome) {
    RollCalled called{seat_.view.number};
    try {
      for (const std::string& record : outcome.records)
        called.positions.push_back(roles::decode<roles::Position>(record));
    } catch (const Garbled& error) {
      return shop_.feed(RingBroke{called.view, {called.positions.size()}, error.what()});
    }
    shop_.feed(called);
  });
}

void Ring::perform(const Broadcast& broadcast) {
  const auto& [cargo, source, payload, state_bytes] = broadcast;
  if (cargo == Cargo::model)
    return share_model(source, is(source) ? std::any_cast<tensor::Weights>(payload) : tensor::Weights{});
  const std::uint64_t bytes = cargo == Cargo::state      ? state_bytes
                              : cargo == Cargo::gradient ? shop_.formats.gradient.bytes()
                                                         : shop_.formats.weights.live.bytes();
  const Buffer buffer = is(source) ? std::any_cast<Buffer>(payload) : shop_.pool.take(bytes);
  after(collective_->broadcast(buffer, source.value, {}),
        [this, buffer](const Outcome&) { shop_.feed(Transferred{seat_.view.number, buffer}); });
}

// The members first compare their frozen tensors, which go round only if somebody has others.
void Ring::share_model(roles::Rank source, const tensor::Weights& own) {
  const tensor::Frozen held = is(source) ? own.frozen : shop_.frozen;
  if (held.data.empty()) return share_parts(source, own, held, false);
  after(collective_->exchange(std::to_string(held.hash)), [this, source, own, held](const Outcome& outcome) {
    const std::string& wanted = outcome.records[source.value];
    const bool all_have_it =
        std::ranges::all_of(outcome.records, [&](const auto& each) { return each == wanted; });
    if (all_have_it || is(source)) return share_parts(source, own, held, !all_have_it);
    tensor::Frozen arriving{shop_.pool.take(held.data.size())};
    std::from_chars(wanted.data(), wanted.data() + wanted.size(), arriving.hash);
    share_parts(source, own, arriving, true);
  });
}

void Ring::share_parts(roles::Rank source, const tensor::Weights& own, const tensor::Frozen& frozen,
                       bool with_frozen) {
  const tensor::Weights model{is(source) ? own.live : shop_.pool.take(shop_.formats.weights.live.bytes()),
                              frozen};
  if (with_frozen) collective_->broadcast(frozen.data, source.value, {});
  after(collective_->broadcast(model.live, source.value, {}), [this, model](const Outcome&) {
    shop_.frozen = model.frozen;
    shop_.feed(Transferred{seat_.view.number, model});
  });
}

void Ring::perform(const Allreduce& allreduce) {
  const auto& [cargo, payload, weight, buffer_weight] = allreduce;
  const Buffer input = payload.has_value() ? std::any_cast<Buffer>(payload) : Buffer{};
  if (seat_.view.members.size() == 1 && weight == 1 && buffer_weight == 1)
    return hand_over(cargo, input);  // Saves a copy.

  const tensor::Layout& layout = cargo == Cargo::gradient ? shop_.formats.gradient : shop_.formats.change;
  const Buffer output = shop_.pool.take(layout.bytes());
  std::optional<channels::Handle> last;  // It fails if any of them does.
  for (const auto& [dtype, kind, offset, bytes] : layout.sections()) {
    const double own_weight = kind == Kind::parameter ? weight : buffer_weight;
    const bool sums = tensor::is_float(dtype);
    const bool adds = !input.empty() && (own_weight > 0 || !sums);
    last = collective_->allreduce({adds ? input.slice(offset, bytes) : Buffer{}, output.slice(offset, bytes),
                                   own_weight, sums ? Reduction::Op::sum : Reduction::Op::max, dtype});
  }
  after(last.value(), [this, output, what = cargo](const Outcome&) { hand_over(what, output); });
}

// Sums are made in fp32, and a change then goes on in the model's own types.
void Ring::hand_over(Cargo cargo, const Buffer& sum) {
  const Formats& formats = shop_.formats;
  const bool narrows = cargo == Cargo::change && sum.size() != formats.weights.live.bytes();
  const Buffer result = narrows ? shop_.pool.take(formats.weights.live.bytes()) : sum;
  auto report = [this, alive = std::weak_ptr(alive_), result] {
    if (!alive.expired()) shop_.feed(Transferred{seat_.view.number, result});
  };
  if (!narrows) return shop_.loop.post(std::move(report));
  const auto narrow = [&formats, sum, result] {
    auto from = formats.change.sections().begin();
    for (const auto& [dtype, kind, offset, bytes] : formats.weights.live.sections()) {
      tensor::narrow(dtype, result.bytes().subspan(offset, bytes),
                     sum.bytes().subspan(from->offset, from->bytes));
      ++from;
    }
  };
  shop_.loop.offload(narrow, std::move(report));
}

}  // namespace fedring::trainer
