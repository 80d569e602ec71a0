#include "aggregator/fold.hpp"

#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {
namespace {

/// Small enough that all the passes over a block but the first find it in the cache.
constexpr std::size_t block_bytes = std::size_t{128} << 10U;

}  // namespace

std::uint64_t fold(const tensor::Buffer& model, std::span<const WeightedChange> changes,
                   const tensor::Buffer& next) {
  const tensor::Buffer scratch = tensor::Buffer::unpooled(block_bytes);
  tensor::Hasher hasher;
  for (std::size_t offset = 0; offset < model.size(); offset += block_bytes) {
    const tensor::Buffer block = next.slice(offset, block_bytes);
    const auto values = [&](const WeightedChange& each) {
      return each.change.read(offset, scratch.slice(0, block.size())).floats();
    };
    // The changes are small beside the weights, so they are summed first and lose less to rounding.
    const std::span<float> sum = block.floats();
    tensor::scale(sum, values(changes.front()), changes.front().weight);
    for (const WeightedChange& each : changes.subspan(1))
      tensor::add_scaled(sum, sum, values(each), each.weight);
    tensor::add_scaled(sum, model.slice(offset, block_bytes).floats(), sum, 1);
    hasher.add(block.bytes());
  }
  return hasher.value();
}

}  // namespace fedring::aggregator
