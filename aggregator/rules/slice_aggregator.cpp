#include "aggregator/rules/slice_aggregator.hpp"

#include <algorithm>
#include <cassert>

#include "aggregator/rules/magnitudes.hpp"
#include "tensor/copy.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;
using update::Slice;

constexpr std::uint64_t most_widening = 2;

Buffer room_for_a_block() { return Buffer::unpooled(most_widening * block_bytes); }

/// A block's place in `buffer`, or in `stand_in` if there is no `buffer`.
tensor::Out place_in(const Buffer& buffer, const Buffer& stand_in, std::uint64_t offset,
                     std::uint64_t bytes) {
  return buffer.empty() ? stand_in.bytes().first(bytes) : buffer.bytes().subspan(offset, bytes);
}

tensor::Moving state_in(const Slice& block, const Buffer& before, const Buffer& next,
                        const Buffer& stand_in) {
  const std::uint64_t bytes = wide_bytes_of(block);
  return {before.bytes().subspan(block.wide, bytes), place_in(next, stand_in, block.wide, bytes)};
}

}  // namespace

Buffer copy_buffers(const update::Slicing& slicing, const ShardState& shard_state) {
  Buffer copy = Buffer::unpooled(slicing.buffers_bytes());
  for (const Slice& slice : slicing.live()) {
    if (slice.kind == Kind::buffer)
      std::ranges::copy(shard_state.live.slice(slice.local, slice.bytes).bytes(), &copy.bytes()[slice.wide]);
  }
  return copy;
}

SliceAggregator::SliceAggregator(ShardState before, ShardState next, AggregationPlan plan)
    : before_(std::move(before)),
      next_(std::move(next)),
      plan_(std::move(plan)),
      from_disk_(room_for_a_block()),
      widened_(room_for_a_block()),
      sum_(room_for_a_block()),
      dropped_{room_for_a_block(),
               room_for_a_block(),
               room_for_a_block(),
               {room_for_a_block(), room_for_a_block()}} {
  assert(!plan_.terms.empty());
  next_.moments.resize(before_.moments.size());
}

void SliceAggregator::aggregate(const Slice& slice) {
  for (const Slice& block : blocks_of(slice))
    slice.fragment == plan_.fragment ? aggregate_block(block) : keep_block(block);
}

void SliceAggregator::keep_block(const Slice& block) {
  if (next_.live.empty()) return;
  const tensor::Out next = next_.live.bytes().subspan(block.local, block.bytes);
  tensor::copy(before_.live.bytes().subspan(block.local, block.bytes), next.begin());
  note_made(block, next);
}

void SliceAggregator::aggregate_block(const Slice& block) {
  if (block.codec == update::Codec::masked && !plan_.optimizer) {
    return combine(block, next_.encoded_delta.encoded.bytes().subspan(block.local_encoded_offset,
                                                                      encoded_bytes_of(block)));
  }
  const tensor::In before = before_.live.bytes().subspan(block.local, block.bytes);
  const tensor::Out next = place_in(next_.live, dropped_.live, block.local, block.bytes);
  if (!tensor::is_float(block.dtype)) {
    aggregate_integers(block, before, next);
  } else if (block.kind == Kind::buffer || !plan_.optimizer) {
    const tensor::Out mean = sum_.bytes().first(wide_bytes_of(block));
    combine(block, mean);
    plan_.optimizer ? tensor::next_buffers(block.dtype, next, mean, before)
                    : tensor::narrow(block.dtype, next, mean);
  } else if (has_master(block)) {
    const tensor::Moving master = state_in(block, before_.master, next_.master, dropped_.master);
    move_parameters(block, master);
    block.is_compressed() ? encode_delta(block.as_download(), master.after, next)
                          : tensor::narrow(block.dtype, next, master.after);
  } else {
    move_parameters(block, {before, next});
  }
  if (!next_.live.empty()) note_made(block, next);
}

void SliceAggregator::note_made(const Slice& block, tensor::In next) {
  digest_.add(block.offset, next);
  if (plan_.optimizer && !measure(magnitudes_, block, next)) is_finite_ = false;
}

void SliceAggregator::aggregate_integers(const Slice& block, tensor::In before, tensor::Out next) const {
  tensor::fill_lowest(block.dtype, next);
  for (const StagedTerm& each : plan_.terms) {
    tensor::maximum(block.dtype, next, next, read(each, block));
    if (each.past) tensor::maximum(block.dtype, next, next, before);  // It may be behind the model.
  }
  const auto source = std::ranges::find_if(plan_.terms, &StagedTerm::gives_arrays);
  if (source == plan_.terms.end()) return;
  const tensor::In chosen = read(*source, block);
  const auto end_of = [](const tensor::Section& section) { return section.offset + section.bytes; };
  for (auto array = std::ranges::upper_bound(plan_.integer_arrays, block.offset, {}, end_of);
       array != plan_.integer_arrays.end() && array->offset < end_of(block); ++array) {
    const std::uint64_t from = std::max(array->offset, block.offset) - block.offset;
    const std::uint64_t to = std::min(end_of(*array), end_of(block)) - block.offset;
    std::ranges::copy(chosen.subspan(from, to - from), next.subspan(from).begin());
  }
}

// The deltas are small beside the weights, so they are summed first and lose less to rounding.
void SliceAggregator::move_parameters(const Slice& block, const tensor::Moving& values) {
  const Dtype dtype = tensor::wide(block.dtype);
  const tensor::Out total = sum_.bytes().first(values.after.size());
  combine(block, total);
  tensor::OptimizerPass pass{dtype, plan_.step, total, values};
  for (std::size_t i = 0; i < next_.moments.size(); ++i)
    pass.moments.at(i) = state_in(block, before_.moments[i], next_.moments[i], dropped_.moments.at(i));
  optimize(plan_.optimizer.value(), pass);
  for (std::size_t i = 0; i < next_.moments.size(); ++i)
    is_finite_ = is_finite_ && tensor::all_finite(dtype, pass.moments.at(i).after);
}

// The model moves by exactly what its encoded delta says, so all replicas get the same bits. What the
// encoding leaves out remains as the gap between the model and the master copy, and goes into the next
// encoded delta.
void SliceAggregator::encode_delta(const Slice& block, tensor::In master, tensor::Out next) {
  const tensor::In before = before_.live.bytes().subspan(block.local, block.bytes);
  const tensor::Out encoded = place_in(next_.encoded_delta.encoded, dropped_.encoded,
                                       block.local_encoded_offset, encoded_bytes_of(block));
  const tensor::Out gap = sum_.bytes().first(master.size());
  tensor::widen(block.dtype, gap, before);
  tensor::add_scaled(tensor::wide(block.dtype), gap, master, gap, -1);
  update::encode(block, encoded, gap);
  update::add_decoded(block, next, before, encoded);
}

void SliceAggregator::combine(const Slice& block, tensor::Out out) const {
  plan_.rule->combine(
      block, [this](std::size_t term, const Slice& each) { return read(plan_.terms[term], each); }, out);
}

tensor::In SliceAggregator::read(const StagedTerm& term, const Slice& block) const {
  const tensor::In stored =
      term.commit.read(block.local_encoded_offset, from_disk_.bytes().first(encoded_bytes_of(block)));
  const tensor::Out widened = widened_.bytes().first(wide_bytes_of(block));
  if (block.codec == update::Codec::masked) return stored;
  if (block.is_compressed()) {
    update::decode(block, widened, stored);
  } else if (tensor::wide(block.dtype) != block.dtype) {
    tensor::widen(block.dtype, widened, stored);
  } else if (term.past && block.kind == Kind::buffer && tensor::is_float(block.dtype)) {
    return rebase(stored, *term.past, block);
  } else {
    return stored;
  }
  return widened;
}

// A stale delta could make a variance negative. So the delta is added to the model that it began from, and
// the resulting values are averaged.
tensor::In SliceAggregator::rebase(tensor::In terms, const Buffer& past, const Slice& block) const {
  const tensor::Out values = widened_.bytes().first(block.bytes);
  tensor::next_buffers(block.dtype, values, terms, past.bytes().subspan(block.wide, block.bytes));
  std::ignore = tensor::buffer_terms(block.dtype, values, values,
                                     before_.live.bytes().subspan(block.local, block.bytes));
  return values;
}

}  // namespace fedring::aggregator
