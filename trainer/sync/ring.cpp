#include "trainer/sync/ring.hpp"

#include <charconv>
#include <utility>

#include "diagnostics/error.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::trainer {

using namespace roles::trainer;
using channels::Outcome;
using channels::Reduction;
using tensor::Buffer;

Ring::Ring(channels::Loop& loop, const Formats& formats, uplink::ModelMemory& memory,
           uplink::Compressor& compressor, EmbeddingShard& embedding_shard, FormRing form,
           std::unique_ptr<channels::Collective> collective, Feed feed)
    : loop_(loop),
      formats_(formats),
      memory_(memory),
      compressor_(compressor),
      feed_(std::move(feed)),
      form_(std::move(form)),
      collective_(std::move(collective)),
      schema_(embedding_shard.schema()),
      rows_(loop, embedding_shard, *collective_, form_, [this](const auto& failure) { fail(failure); }) {}

void Ring::fail(const Outcome::Failure& failure) {
  feed_(RingBroke{form_.view.number, {failure.peer}, failure.cause});
}

void Ring::after(const channels::Handle& handle, Next next) {
  handle.then(alive_.wrap([this, next = std::move(next)](const Outcome& outcome) {
    outcome.failure ? fail(*outcome.failure) : next(outcome);
  }));
}

void Ring::perform(const ExchangeState& exchange_state) {
  if (form_.view.members.size() == 1) {  // A ring of one need not encode its state.
    return after(collective_->exchange({}), [this, exchange_state](const Outcome&) {
      feed_(StatesExchanged{form_.view.number, {exchange_state.state}});
    });
  }
  after(collective_->exchange(roles::encode(exchange_state.state)), [this](const Outcome& outcome) {
    StatesExchanged exchanged{form_.view.number};
    try {
      for (const std::string& record : outcome.records)
        exchanged.members.push_back(roles::decode<roles::MemberState>(record));
    } catch (const ProtocolError& error) {
      return feed_(RingBroke{exchanged.view, {exchanged.members.size()}, error.what()});
    }
    feed_(exchanged);
  });
}

void Ring::perform(const Broadcast& broadcast) {
  const auto& [cargo, source, payload, state_bytes, residual] = broadcast;
  if (cargo == Cargo::model)
    return share_model(source, is(source) ? std::any_cast<tensor::Weights>(payload) : tensor::Weights{});
  if (cargo == Cargo::delta) return share_delta(broadcast);
  if (cargo == Cargo::state && state_bytes > tensor::machine_memory()) {
    return feed_(RingBroke{form_.view.number, source, "its optimiser's state would not fit in memory here"});
  }
  const Buffer buffer = is(source)              ? std::any_cast<Buffer>(payload)
                        : cargo == Cargo::state ? memory_.take_on_host(state_bytes)
                                                : compressor_.make_room();
  after(collective_->broadcast(buffer, source.value),
        [this, buffer](const Outcome&) { feed_(Transferred{form_.view.number, buffer}); });
}

void Ring::share_delta(const Broadcast& broadcast) {
  const auto* own = std::any_cast<uplink::Delta>(&broadcast.payload);
  const Buffer mean =
      own != nullptr ? own->mean : memory_.device().memory().take(memory_.layout().live.bytes());
  const auto share_mean = [this, mean, broadcast](const RowTraffic::Shared& rows) {
    row_gradient_ = rows;
    after(collective_->broadcast(mean, broadcast.source.value),
          [this, mean, before = broadcast.residual](const Outcome&) { prepare(mean, before); });
  };
  if (!schema_.on_aggregator()) return share_mean(nullptr);
  rows_.sum_gradient(own != nullptr ? own->rows : nullptr, 1, share_mean);
}

// The members first compare the hashes of their frozen tensors, which are broadcast only if a hash differs.
void Ring::share_model(roles::Rank source, const tensor::Weights& own) {
  const tensor::Frozen held = is(source) ? own.frozen : memory_.frozen();
  if (held.data.empty()) return share_parts(source, own, held, false);
  after(collective_->exchange(std::to_string(held.hash)), [this, source, own, held](const Outcome& outcome) {
    const std::string& wanted = outcome.records[source.value];
    const bool all_have_it =
        std::ranges::all_of(outcome.records, [&](const auto& each) { return each == wanted; });
    if (all_have_it || is(source)) return share_parts(source, own, held, !all_have_it);
    tensor::Frozen arriving{memory_.take_on_host(held.data.size())};
    std::from_chars(wanted.data(), wanted.data() + wanted.size(), arriving.hash);
    share_parts(source, own, arriving, true);
  });
}

void Ring::share_parts(roles::Rank source, const tensor::Weights& own, const tensor::Frozen& frozen,
                       bool with_frozen) {
  const tensor::Weights model{
      is(source) ? own.live : memory_.device().memory().take(formats_.weights.live.bytes()), frozen};
  if (with_frozen) collective_->broadcast(frozen.data, source.value);
  after(collective_->broadcast(model.live, source.value), [this, model](const Outcome&) {
    memory_.set_frozen(model.frozen);
    feed_(Transferred{form_.view.number, model});
  });
}

// Row gradients go with the last bucket, which is filled only when the gradient is complete.
void Ring::perform(const Allreduce& allreduce) {
  Filled input;
  if (const auto* filled = std::any_cast<Filled>(&allreduce.payload)) input = *filled;
  if (schema_.on_aggregator()) {
    return rows_.sum_gradient(input.rows, allreduce.weight,
                              [this, allreduce, input](const RowTraffic::Shared& sum) {
                                row_gradient_ = sum;
                                reduce(allreduce, input);
                              });
  }
  const roles::Buckets& buckets = allreduce.buckets;
  if (schema_.on_ring() && !buckets.empty() && buckets.back() + 1 == formats_.gradient_buckets.size())
    return rows_.send_gradient(input.rows, allreduce.weight,
                               [this, allreduce, input] { reduce(allreduce, input); });
  reduce(allreduce, input);
}

void Ring::perform(const LookUp& lookup) {
  const auto* request = std::any_cast<RowTraffic::Shared>(&lookup.keys);
  rows_.look_up(request != nullptr ? *request : nullptr, lookup.base_version,
                [this](const RowTraffic::Shared& rows) {
                  feed_(Transferred{form_.view.number, rows ? roles::Payload(rows) : roles::Payload()});
                });
}

void Ring::perform(const ShareRows& share) {
  rows_.share(share, [this] { feed_(Transferred{form_.view.number}); });
}

void Ring::perform(const GatherRows& gather) {
  rows_.gather(gather, [this, delta = gather.delta](const RowTraffic::Shared& rows) {
    Transferred gathered{form_.view.number, delta};
    if (auto* own = std::any_cast<uplink::Delta>(&gathered.payload)) own->rows = rows;
    feed_(gathered);
  });
}

void Ring::reduce(const Allreduce& allreduce, const Filled& input) {
  const auto& [cargo, payload, weight, buffer_weight, numbers, sum, residual, gives_arrays] = allreduce;
  if (form_.view.members.size() == 1 && weight == 1 && buffer_weight == 1)
    return hand_over(cargo, input.data, residual);  // Saves a copy.

  const Formats& formats = formats_;
  std::vector<tensor::Section> buckets =
      cargo == Cargo::delta ? formats.delta_buckets : std::vector<tensor::Section>{};
  for (const std::uint64_t number : numbers) buckets.push_back(formats.gradient_buckets.at(number));
  const Buffer output = sum.has_value()
                            ? std::any_cast<Buffer>(sum)
                            : memory_.device().memory().take(
                                  (cargo == Cargo::delta ? formats.delta : formats.gradient).bytes());
  std::optional<channels::Handle> last;  // The last operation fails if an earlier one does.
  for (const auto& [dtype, kind, offset, bytes] : buckets) {
    const double own_weight = kind == Kind::parameter ? weight : buffer_weight;
    const bool sums = tensor::is_float(dtype);
    const Reduction whole{own_weight > 0 || !sums ? input.data : Buffer{}, output, own_weight,
                          sums ? Reduction::Op::sum : Reduction::Op::max,  dtype,  input.ready};
    last = collective_->allreduce(whole.slice(offset, bytes));
  }
  if (cargo == Cargo::delta) {  // The maximum over one member is that member's own values.
    for (const auto& [dtype, kind, offset, bytes] : formats.integer_arrays) {
      const Reduction whole{
          gives_arrays ? input.data : Buffer{}, output, 1, Reduction::Op::max, dtype, input.ready};
      last = collective_->allreduce(whole.slice(offset, bytes));
    }
  }
  if (!last) return hand_over(cargo, output, residual);  // The model has nothing but tables.
  after(*last,
        [this, output, what = cargo, before = residual](const Outcome&) { hand_over(what, output, before); });
}

// Sums are made in fp32, so a delta is narrowed to the model's own types here.
void Ring::hand_over(Cargo cargo, const Buffer& sum, const roles::Payload& residual) {
  if (cargo == Cargo::gradient)
    return loop_.post(alive_.wrap([this, sum] { feed_(Transferred{form_.view.number, sum}); }));
  const Formats& formats = formats_;
  if (sum.size() == formats.weights.live.bytes()) return prepare(sum, residual);
  const Buffer result = memory_.device().memory().take(formats.weights.live.bytes());
  const auto narrow = [&formats, engine = memory_.engine(), sum, result] {
    auto from = formats.delta.sections().begin();
    for (const auto& [dtype, kind, offset, bytes] : formats.weights.live.sections()) {
      engine->pack(result.slice(offset, bytes), dtype,
                   tensor::Flat(sum.bytes().subspan(from->offset, from->bytes), from->dtype), 1, 0);
      ++from;
    }
    engine->settle();
  };
  loop_.offload(narrow, alive_.wrap([this, result, residual] { prepare(result, residual); }));
}

void Ring::prepare(const Buffer& mean, const roles::Payload& residual) {
  compressor_.prepare(mean, residual, alive_.wrap([this](roles::Payload delta, const roles::Payload& next) {
    std::any_cast<uplink::Delta&>(delta).rows = std::exchange(row_gradient_, nullptr);
    feed_(Transferred{form_.view.number, delta, next});
  }));
}

}  // namespace fedring::trainer
