#include "trainer/sync/ring.hpp"

#include <fmt/core.h>

#include <sstream>
#include <utility>

#include "diagnostics/error.hpp"
#include "roles/protocol/wire.hpp"
#include "tensor/copy.hpp"

namespace fedring::trainer {

using namespace roles::trainer;
using channels::Outcome;
using channels::Reduction;
using tensor::Buffer;

namespace {

void copy_ranges(const update::FragmentRanges& ranges, const Buffer& from, const Buffer& to) {
  for (const update::FragmentRange& range : ranges)
    tensor::copy(from.bytes().subspan(range.offset, range.bytes), to.bytes().subspan(range.offset).begin());
}

}  // namespace

Ring::Ring(channels::Loop& loop, const LocalModel& model, const Parts& parts, FormRing form,
           std::unique_ptr<channels::Collective> collective, Feed feed)
    : loop_(loop),
      formats_(model.formats),
      device_(*model.device),
      copies_(model.copies),
      parts_(parts),
      feed_(std::move(feed)),
      form_(std::move(form)),
      collective_(std::move(collective)),
      schema_(parts.embedding_shard.schema()),
      continuations_(form_.rank.value,
                     [this](const Outcome::Failure& failure) {
                       feed_(RingBroke{form_.view.number, {failure.peer}, failure.cause});
                     }),
      rows_(loop, parts.embedding_shard, *collective_, form_, continuations_),
      frozen_(*collective_, form_.rank.value, parts.frozen, formats_.model.frozen.bytes(), continuations_) {}

void Ring::perform(const ExchangeState& exchange_state) {
  if (form_.view.members.size() == 1) {  // A ring of one need not encode its state.
    return continuations_.after(collective_->exchange({}), [this, exchange_state](const Outcome&) {
      feed_(StatesExchanged{form_.view.number, {exchange_state.state}});
    });
  }
  continuations_.after(collective_->exchange(roles::encode(exchange_state.state)),
                       [this](const Outcome& outcome) {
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

template <class Id>
void Ring::finish(const std::optional<channels::Handle>& last, const Id& tensors) {
  const auto report = [this, tensors] { feed_(Transferred{form_.view.number, tensors}); };
  last ? continuations_.after(*last, [report](const Outcome&) { report(); })
       : loop_.post(alive_.wrap(report));
}

void Ring::perform(const Broadcast<roles::ModelId>& broadcast) {
  if (parts_.sharded_site != nullptr) return share_shards(broadcast);
  frozen_.run(broadcast.source.value, [this, broadcast] {
    if (broadcast.base) return share_fragment(broadcast);
    const roles::ModelId model =
        is(broadcast.source)
            ? broadcast.tensors
            : std::make_shared<update::Model>(update::Model{take_copy(), parts_.frozen.digest()});
    finish(collective_->broadcast(model->live, broadcast.source.value), model);
  });
}

void Ring::share_fragment(const Broadcast<roles::ModelId>& broadcast) {
  const auto& [source, own, bytes, fragment, base] = broadcast;
  if (fragment == 0) return finish({}, is(source) ? own : base);
  if (is(source)) return finish(broadcast_fragment(own->live, fragment, source), own);
  const auto model = std::make_shared<const update::Model>(update::Model{take_copy(), base->frozen});
  const auto keep_the_rest = [&formats = formats_, broadcast, model] {
    for (std::uint64_t each = 1; each < formats.ranges.size(); ++each) {
      if (each != broadcast.fragment) copy_ranges(formats.ranges_of(each), broadcast.base->live, model->live);
    }
  };
  loop_.offload(keep_the_rest, alive_.wrap([this, broadcast, model] {
    finish(broadcast_fragment(model->live, broadcast.fragment, broadcast.source), model);
  }));
}

std::optional<channels::Handle> Ring::broadcast_fragment(const Buffer& values, std::uint64_t fragment,
                                                         roles::Rank source) {
  std::optional<channels::Handle> last;
  for (const update::FragmentRange& range : formats_.ranges_of(fragment))
    last = collective_->broadcast(values.slice(range.offset, range.bytes), source.value);
  return last;
}

// The next model needs the pool's second copy while the result is still held. Only the pages of one fragment
// are ever touched, so only those take memory.
Buffer Ring::room_for_result() {
  return formats_.is_streamed() ? Buffer::unpooled(formats_.model.live.bytes()) : take_copy();
}

// The committer has scattered the model as it came, so the ranks need only its name.
void Ring::share_shards(const Broadcast<roles::ModelId>& broadcast) {
  const roles::ModelId& own = broadcast.tensors;
  const std::string name = own ? fmt::format("{} {}", ShardedSite::copy_of(*own).value, own->frozen) : "";
  continuations_.after(collective_->exchange(name), [this, broadcast](const Outcome& outcome) {
    if (is(broadcast.source)) return feed_(Transferred{form_.view.number, broadcast.tensors});
    CopyId copy;
    const auto model = std::make_shared<update::Model>();
    if (!(std::istringstream(outcome.records[broadcast.source.value]) >> copy.value >> model->frozen))
      throw ProtocolError("the committer names no model");
    model->live = parts_.sharded_site->shard_of(copy);
    feed_(Transferred{form_.view.number, roles::ModelId(model)});
  });
}

// Each member runs the stage for itself, so only the mean travels.
void Ring::perform(const Broadcast<roles::UpdateId>& broadcast) {
  const Buffer mean = is(broadcast.source) ? broadcast.tensors->values : room_for_result();
  with_row_gradients(
      broadcast.tensors, 1,
      [this, mean, source = broadcast.source, fragment = broadcast.fragment](const RowTraffic::Shared& rows) {
        finish<roles::UpdateId>(
            broadcast_fragment(mean, fragment, source),
            std::make_shared<update::Update>(update::Update{.values = mean, .rows = rows}));
      });
}

void Ring::perform(const Broadcast<roles::ResidualId>& broadcast) {
  const roles::ResidualId residual =
      is(broadcast.source) ? broadcast.tensors : parts_.encoder.make_residual();
  finish(collective_->broadcast(residual->values, broadcast.source.value), residual);
}

void Ring::perform(const Broadcast<roles::StateId>& broadcast) {
  const auto& [source, own, bytes, fragment, base] = broadcast;
  if (bytes > tensor::machine_memory())
    return feed_(RingBroke{form_.view.number, source, "its optimiser's state would not fit in memory here"});
  const roles::StateId state =
      is(source) ? own : std::make_shared<update::StateParts>(update::StateParts{{Buffer::unpooled(bytes)}});
  finish(collective_->broadcast(state->parts.front(), source.value), state);
}

void Ring::with_row_gradients(const roles::UpdateId& own, double weight, const RowTraffic::Done& next) {
  schema_.on_aggregator() ? rows_.sum_gradient(own ? own->rows : nullptr, weight, next) : next(nullptr);
}

bool Ring::is_alone_in(const ReduceUpdates& reduce) const {
  return form_.view.members.size() == 1 && reduce.weight == 1 && reduce.buffer_weight == 1;
}

void Ring::perform(const ReduceUpdates& reduce) {
  const bool becomes_result = reduce.scope != ReduceUpdates::Scope::all || is_alone_in(reduce);
  if (!formats_.is_streamed() || !becomes_result) return reduce_updates(reduce);
  ReduceUpdates moved = reduce;
  moved.update = std::make_shared<update::Update>(update::Update{room_for_result()});
  loop_.offload([&ranges = formats_.ranges_of(reduce.fragment), from = reduce.update->values,
                 to = moved.update->values] { copy_ranges(ranges, from, to); },
                alive_.wrap([this, moved] { reduce_updates(moved); }));
}

void Ring::reduce_updates(const ReduceUpdates& reduce) {
  if (reduce.scope == ReduceUpdates::Scope::buffers) return reduce_in_place(reduce, formats_.buffers);
  if (reduce.scope == ReduceUpdates::Scope::unsharded) return reduce_in_place(reduce, formats_.unsharded);
  with_row_gradients(reduce.update, reduce.weight,
                     [this, reduce](const RowTraffic::Shared& rows) { reduce_values(reduce, rows); });
}

void Ring::reduce_values(const ReduceUpdates& reduce, const RowTraffic::Shared& rows) {
  const bool is_alone = is_alone_in(reduce);
  const auto mean = std::make_shared<const update::Update>(
      update::Update{.values = is_alone ? reduce.update->values : room_for_result(), .rows = rows});
  if (is_alone) return finish({}, mean);
  const auto place_in_mean = [&mean](const tensor::Section& section) {
    return mean->values.slice(section.offset, section.bytes);
  };
  finish(allreduce(reduce, formats_.all, place_in_mean), mean);
}

// The means replace this member's own values only once all are there, so a reduction that is cut short can be
// made again. The exchange tells the committer that every rank has its shard ready to be read.
void Ring::reduce_in_place(const ReduceUpdates& reduce, const Formats::Sections& sections) {
  const Buffer values = reduce.update->values;
  const std::array serial{form_.view.number.value, ++reductions_};
  const roles::UpdateId result =
      parts_.sharded_site == nullptr
          ? reduce.update
          : parts_.sharded_site->share_update(tensor::hash(std::as_bytes(std::span(serial))), values);
  const auto means = std::make_shared<std::map<std::uint64_t, Buffer>>();  // By offset.
  allreduce(reduce, sections, [&means](const tensor::Section& section) {
    return (*means)[section.offset] = Buffer::unpooled(section.bytes);
  });
  continuations_.after(collective_->exchange({}), [this, means, values, result](const Outcome&) {
    for (const auto& [offset, mean] : *means)
      tensor::copy(mean.bytes(), values.bytes().subspan(offset).begin());
    feed_(Transferred{form_.view.number, result});
  });
}

std::optional<channels::Handle> Ring::allreduce(
    const ReduceUpdates& reduce, const Formats::Sections& sections,
    const std::function<Buffer(const tensor::Section&)>& output_for) {
  std::optional<channels::Handle> last;
  const auto reduce_section = [&](const tensor::Section& section, bool gives_integers) {
    const double weight = section.kind == Kind::parameter ? reduce.weight : reduce.buffer_weight;
    const bool is_float = tensor::is_float(section.dtype);
    const bool contributes = reduce.update && (is_float ? weight > 0 : gives_integers);
    last = collective_->allreduce(
        {.input = contributes ? reduce.update->values.slice(section.offset, section.bytes) : Buffer{},
         .output = output_for(section),
         .weight = weight,
         .op = is_float ? Reduction::Op::sum : Reduction::Op::max,
         .dtype = section.dtype,
         .widens = true});
  };
  const auto [buckets, integer_arrays] = formats_.within(sections, reduce.fragment);
  for (const tensor::Section& bucket : buckets) reduce_section(bucket, true);
  // The maximum over one member is that member's own values.
  for (const tensor::Section& array : integer_arrays) reduce_section(array, reduce.gives_arrays);
  return last;
}

// Row gradients go with the last bucket, which is filled only when the gradient is complete.
void Ring::perform(const ReduceBuckets& reduce) {
  const bool has_last_bucket =
      !reduce.buckets.empty() && reduce.buckets.back() + 1 == formats_.gradient_buckets.size();
  if (!schema_.on_ring() || !has_last_bucket) return reduce_buckets(reduce);
  rows_.send_gradient(reduce.gradient ? reduce.gradient->rows : nullptr, reduce.weight,
                      [this, reduce] { reduce_buckets(reduce); });
}

void Ring::reduce_buckets(const ReduceBuckets& reduce) {
  if (form_.view.members.size() == 1 && reduce.weight == 1) return finish({}, reduce.gradient);
  const update::Gradient own = reduce.gradient ? *reduce.gradient : update::Gradient{};
  const roles::GradientId sum = reduce.sum ? reduce.sum
                                           : std::make_shared<update::Gradient>(update::Gradient{
                                                 device_.memory().take(formats_.gradient.bytes())});
  std::optional<channels::Handle> last;
  for (const std::uint64_t number : reduce.buckets) {
    const tensor::Section& bucket = formats_.gradient_buckets.at(number);
    const Reduction whole{own.buckets,        sum->buckets, reduce.weight,
                          Reduction::Op::sum, bucket.dtype, own.ready};
    last = collective_->allreduce(whole.slice(bucket.offset, bucket.bytes));
  }
  finish(last, sum);
}

void Ring::perform(const LookUp& lookup) {
  rows_.look_up(lookup.keys, lookup.base_version,
                [this](const RowTraffic::Shared& rows) { feed_(Transferred{form_.view.number, rows}); });
}

void Ring::perform(const ShareRows& share) {
  rows_.share(share, [this] { feed_(Transferred{form_.view.number}); });
}

void Ring::perform(const GatherRows& gather) {
  rows_.gather(gather, [this, result = gather.update](const RowTraffic::Shared& rows) {
    if (!result) return feed_(Transferred{form_.view.number, result});
    const auto with_rows = std::make_shared<update::Update>(*result);
    with_rows->rows = rows;
    feed_(Transferred{form_.view.number, roles::UpdateId(with_rows)});
  });
}

}  // namespace fedring::trainer
