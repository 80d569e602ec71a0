#include "tensor/buckets.hpp"

namespace fedring::tensor {
namespace {

std::vector<Section> equal_packs(const Layout& layout, std::uint64_t packs) {
  std::vector<Section> buckets;
  for (const auto& [dtype, kind, offset, bytes] : layout.sections()) {
    const std::uint64_t size = size_of(dtype);
    const auto start_of = [packs, size, elements = bytes / size](std::uint64_t pack) {
      return elements * pack / packs * size;
    };
    for (std::uint64_t pack = 0; pack < packs; ++pack) {
      if (const std::uint64_t length = start_of(pack + 1) - start_of(pack); length > 0)
        buckets.push_back({dtype, kind, offset + start_of(pack), length});
    }
  }
  return buckets;
}

}  // namespace

std::vector<Section> buckets_of(const Layout& layout, const Packing& packing) {
  if (packing.packs > 0) return equal_packs(layout, packing.packs);
  std::vector<Section> buckets;
  std::uint64_t places_left = 0;  // How many more tensors the last bucket may take.
  for (const auto& [spec, offset, bytes] : layout.entries()) {
    if (bytes == 0) continue;
    const bool small = bytes <= packing.largest_tensor;
    if (small && places_left > 0 && buckets.back().dtype == spec.dtype && buckets.back().kind == spec.kind &&
        buckets.back().bytes + bytes <= packing.most_bytes) {
      buckets.back().bytes += bytes;
      --places_left;
    } else {
      buckets.push_back({spec.dtype, spec.kind, offset, bytes});
      places_left = small ? packing.most_tensors - 1 : 0;
    }
  }
  return buckets;
}

}  // namespace fedring::tensor
