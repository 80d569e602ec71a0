#include "aggregator/fold.hpp"

#include <algorithm>

namespace fedring::aggregator {
namespace {

using tensor::Buffer;
using tensor::Slice;

/// Small enough that all the passes over a block but the first find it in the cache.
constexpr std::uint64_t block_bytes = std::uint64_t{32} << 10U;
constexpr std::uint64_t widening = 2;

tensor::Moving state_in(const Slice& block, const Buffer& before, const Buffer& next) {
  const std::uint64_t bytes = wide_bytes_of(block);
  return {before.bytes().subspan(block.wide, bytes), next.bytes().subspan(block.wide, bytes)};
}

}  // namespace

Folder::Folder(Holding before, Holding next, std::vector<WeightedChange> changes, const Optimizer& optimizer,
               std::uint64_t step)
    : before_(std::move(before)),
      next_(std::move(next)),
      changes_(std::move(changes)),
      optimizer_(optimizer),
      step_(step),
      from_disk_(Buffer::unpooled(block_bytes)),
      widened_(Buffer::unpooled(widening * block_bytes)),
      sum_(Buffer::unpooled(widening * block_bytes)) {}

void Folder::fold(const Slice& slice) {
  const std::uint64_t end = slice.offset + slice.bytes;
  for (Slice block = slice; block.offset < end;) {
    block.bytes = std::min(block_bytes - block.offset % block_bytes, end - block.offset);
    fold_block(block);
    block.offset += block.bytes;
    block.local += block.bytes;
    block.wide += wide_bytes_of(block);
  }
}

void Folder::fold_block(const Slice& block) {
  const tensor::In before = before_.live.bytes().subspan(block.local, block.bytes);
  const tensor::Out next = next_.live.bytes().subspan(block.local, block.bytes);
  if (!tensor::is_float(block.dtype)) {
    tensor::fill_lowest(block.dtype, next);
    for (const WeightedChange& each : changes_) tensor::maximum(block.dtype, next, next, read(each, block));
  } else if (block.kind == Kind::buffer) {
    const tensor::Out mean = sum_.bytes().first(wide_bytes_of(block));
    sum(block, mean);
    tensor::next_buffers(block.dtype, next, mean, before);
  } else if (has_master(block)) {
    const tensor::Moving master = state_in(block, before_.master, next_.master);
    move_parameters(block, master);
    tensor::narrow(block.dtype, next, master.after);
  } else {
    move_parameters(block, {before, next});
  }
  digest_.add(block.offset, next);
}

// The changes are small beside the weights, so they are summed first and lose less to rounding.
void Folder::move_parameters(const Slice& block, const tensor::Moving& values) {
  const Dtype dtype = tensor::wide(block.dtype);
  const tensor::Out total = sum_.bytes().first(values.after.size());
  sum(block, total);
  tensor::Update pass{dtype, step_, total, values};
  for (std::size_t i = 0; i < next_.moments.size(); ++i)
    pass.moments.at(i) = state_in(block, before_.moments[i], next_.moments[i]);
  optimize(optimizer_, pass);
}

void Folder::sum(const Slice& block, tensor::Out out) const {
  const Dtype dtype = tensor::wide(block.dtype);
  tensor::scale(dtype, out, read(changes_.front(), block), changes_.front().weight);
  for (const WeightedChange& each : std::span(changes_).subspan(1))
    tensor::add_scaled(dtype, out, out, read(each, block), each.weight);
}

tensor::In Folder::read(const WeightedChange& term, const Slice& block) const {
  const tensor::In values = term.change.read(block.local, from_disk_.bytes().first(block.bytes));
  if (tensor::wide(block.dtype) == block.dtype) return values;
  const tensor::Out widened = widened_.bytes().first(wide_bytes_of(block));
  tensor::widen(block.dtype, widened, values);
  return widened;
}

}  // namespace fedring::aggregator
