#include "tensor/buckets.hpp"

#include <utility>

#include "tests/support/catch.hpp"

namespace fedring::tensor {
namespace {

/// The buckets' sizes in elements, for tensors that are numbered in this order.
std::vector<std::uint64_t> sizes_of(const std::vector<std::uint64_t>& tensors, const Packing& packing,
                                    std::size_t doubles = 0) {
  std::vector<Spec> specs;
  specs.reserve(tensors.size());
  for (const std::uint64_t elements : tensors)
    specs.push_back({"layer." + std::to_string(specs.size() + 8),
                     specs.size() < doubles ? Dtype::f64 : Dtype::f32,
                     {elements}});
  std::vector<std::uint64_t> sizes;
  std::uint64_t end = 0;
  for (const Section& bucket : buckets_of(Layout(specs), packing)) {
    CHECK(std::exchange(end, end + bucket.bytes) == bucket.offset);
    sizes.push_back(bucket.bytes / size_of(bucket.dtype));
  }
  return sizes;
}

}  // namespace

TEST_CASE("tensors are bucketed by TensorFlow's rules or up to a size") {
  using Sizes = std::vector<std::uint64_t>;
  const Sizes tensors{1, 2, 0, 50, 3, 4, 5, 6};
  CHECK(sizes_of(tensors, {}) == Sizes{71});
  CHECK(sizes_of(tensors, {.packs = 3}) == Sizes{23, 24, 24});
  CHECK(sizes_of({1, 1}, {.packs = 5}) == Sizes{1, 1});
  CHECK(sizes_of(tensors, {.largest_tensor = 24, .most_tensors = 3}) == Sizes{3, 50, 12, 6});
  CHECK(sizes_of(tensors, {.largest_tensor = 0}) == Sizes{1, 2, 50, 3, 4, 5, 6});
  CHECK(sizes_of(tensors, {.most_bytes = 44}) == Sizes{3, 50, 7, 11});
  CHECK(sizes_of(tensors, {}, 2) == Sizes{3, 68});
}

}  // namespace fedring::tensor
