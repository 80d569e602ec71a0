#include "aggregator/rules/magnitudes.hpp"

namespace fedring::aggregator {

bool measure(roles::Magnitudes& magnitudes, const update::Slice& slice, tensor::In numbers, bool is_encoded) {
  if (slice.kind == Kind::frozen || !tensor::is_float(slice.dtype)) return true;
  const tensor::Extent extent =
      is_encoded ? extent_of_decoded(slice, numbers) : tensor::extent_of(slice.dtype, numbers);
  const bool is_buffer = slice.kind == Kind::buffer;
  magnitudes.add(is_buffer ? roles::Magnitudes{.buffers = extent.largest}
                           : roles::Magnitudes{.parameters = extent.largest});
  return is_buffer || extent.is_finite;
}

roles::Magnitudes magnitudes_of(const update::Slicing& slicing, const ShardState& shard_state) {
  roles::Magnitudes magnitudes;
  for (const update::Slice& slice : slicing.live())
    measure(magnitudes, slice, shard_state.live.bytes().subspan(slice.local, slice.bytes));
  return magnitudes;
}

}  // namespace fedring::aggregator
