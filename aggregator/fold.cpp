#include "aggregator/fold.hpp"

#include <algorithm>

#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;

/// Small enough that all the passes over a block but the first find it in the cache.
constexpr std::size_t block_bytes = std::size_t{128} << 10U;
constexpr std::size_t widening = 2;

bool is_half(Dtype dtype) { return tensor::wide(dtype) != dtype; }

bool has_master(const tensor::Section& section) {
  return is_half(section.dtype) && section.kind == Kind::parameter;
}

Buffer master_of(const tensor::Layout& layout, const Buffer& model) {
  std::size_t bytes = 0;
  for (const tensor::Section& section : layout.sections())
    bytes += has_master(section) ? widening * section.bytes : 0;
  Buffer master = Buffer::unpooled(bytes);
  std::size_t offset = 0;
  for (const tensor::Section& section : layout.sections()) {
    if (!has_master(section)) continue;
    tensor::widen(section.dtype, master.slice(offset, widening * section.bytes).bytes(),
                  model.slice(section.offset, section.bytes).bytes());
    offset += widening * section.bytes;
  }
  return master;
}

/// Combines the changes, a block at a time.
class Combiner {
 public:
  explicit Combiner(std::span<const WeightedChange> changes) : changes_(changes) {}

  void maximum(const tensor::Section& block, tensor::Out out) const {
    tensor::fill_lowest(block.dtype, out);
    for (const WeightedChange& each : changes_) tensor::maximum(block.dtype, out, out, read(each, block));
  }

  /// `out` is of the wide type.
  void sum(const tensor::Section& block, double rate, tensor::Out out) const {
    const Dtype dtype = tensor::wide(block.dtype);
    tensor::scale(dtype, out, read(changes_.front(), block), rate * changes_.front().weight);
    for (const WeightedChange& each : changes_.subspan(1))
      tensor::add_scaled(dtype, out, out, read(each, block), rate * each.weight);
  }

 private:
  [[nodiscard]] tensor::In read(const WeightedChange& term, const tensor::Section& block) const {
    const tensor::In values = term.change.read(block.offset, from_disk_.slice(0, block.bytes)).bytes();
    if (!is_half(block.dtype)) return values;
    const tensor::Out widened = widened_.bytes().first(widening * block.bytes);
    tensor::widen(block.dtype, widened, values);
    return widened;
  }

  std::span<const WeightedChange> changes_;
  Buffer from_disk_ = Buffer::unpooled(block_bytes);
  Buffer widened_ = Buffer::unpooled(widening * block_bytes);
};

}  // namespace

// The changes are small beside the weights, so they are summed first and lose less to rounding.
std::uint64_t fold(const tensor::Layout& layout, const Generations& models,
                   std::span<const WeightedChange> changes, double learning_rate) {
  if (models.master.empty()) models.master = master_of(layout, models.model);
  tensor::Out masters_left = models.master.bytes();
  const Buffer scratch = Buffer::unpooled(widening * block_bytes);
  const Combiner combiner(changes);
  tensor::Hasher hasher;
  for (const auto& [dtype, kind, start, bytes] : layout.sections()) {
    for (std::uint64_t done = 0; done < bytes; done += block_bytes) {
      const tensor::Section block{dtype, kind, start + done, std::min(block_bytes, bytes - done)};
      const tensor::Out next = models.next.bytes().subspan(block.offset, block.bytes);
      const tensor::In before = models.model.bytes().subspan(block.offset, block.bytes);
      const tensor::Out sum = scratch.bytes().first(is_half(dtype) ? widening * block.bytes : block.bytes);
      if (!tensor::is_float(dtype)) {
        combiner.maximum(block, next);
      } else if (kind == Kind::buffer) {
        combiner.sum(block, 1, sum);
        tensor::next_buffers(dtype, next, sum, before);
      } else if (has_master(block)) {
        const tensor::Out master = masters_left.first(sum.size());
        masters_left = masters_left.subspan(sum.size());
        combiner.sum(block, learning_rate, sum);
        tensor::add_scaled(Dtype::f32, master, master, sum, 1);
        tensor::narrow(dtype, next, master);
      } else {
        combiner.sum(block, learning_rate, next);
        tensor::add_scaled(dtype, next, before, next, 1);
      }
      hasher.add(next);
    }
  }
  return hasher.value();
}

}  // namespace fedring::aggregator
