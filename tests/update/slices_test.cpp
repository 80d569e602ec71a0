#include "update/slices.hpp"

#include <rapidcheck.h>

#include "tensor/hash.hpp"
#include "tests/support/catch.hpp"

namespace fedring::update {

TEST_CASE("the shards' slices cover a model once and their hashes add up") {
  const bool holds = rc::check([](bool by_tensor) {
    std::vector<tensor::Spec> specs(*rc::gen::inRange(1, 8));
    for (tensor::Spec& spec : specs) {
      spec = {std::to_string(&spec - specs.data()),
              *rc::gen::element(Dtype::f64, Dtype::f32, Dtype::bf16, Dtype::u8),
              {*rc::gen::inRange<std::uint64_t>(0, 9000)},
              *rc::gen::element(Kind::parameter, Kind::buffer, Kind::frozen)};
    }
    const ModelLayout layout(specs);
    std::vector<std::byte> live(layout.live.bytes());
    for (std::size_t i = 0; i < live.size(); ++i) live[i] = static_cast<std::byte>(i * i / 7);
    const auto shards = *rc::gen::inRange<std::size_t>(1, 5);
    const auto most = *rc::gen::inRange<std::uint64_t>(1024, 20'000);

    std::map<std::uint64_t, std::uint64_t> covered;
    std::uint64_t hash = 0;
    for (std::size_t shard = 0; shard < shards; ++shard) {
      const Slicing slicing(layout, {shard, shards, most, by_tensor});
      for (const Slice& slice : slicing.all()) {
        RC_ASSERT(slice.bytes <= most || slice.kind == Kind::frozen);
        RC_ASSERT(slice.bytes % tensor::size_of(slice.dtype) == 0);
        RC_ASSERT(slicing.at(slicing.address_of(slice)) == &slice);
        RC_ASSERT(covered.emplace(slicing.address_of(slice), slice.bytes).second);
      }
      tensor::Digest digest;
      std::uint64_t local = 0;
      for (const Slice& slice : slicing.live()) {
        const tensor::Layout::Entry& entry = layout.live.entries()[slice.entry];
        RC_ASSERT(std::exchange(local, local + slice.bytes) == slice.local &&
                  entry.spec.dtype == slice.dtype);
        RC_ASSERT(!by_tensor || slice.offset + slice.bytes <= entry.offset + entry.bytes);
        digest.add(slice.offset, std::span(live).subspan(slice.offset, slice.bytes));
      }
      hash += digest.value();
    }
    std::uint64_t end = 0;
    for (const auto& [address, bytes] : covered) RC_ASSERT(std::exchange(end, end + bytes) == address);
    RC_ASSERT(end == layout.live.bytes() + layout.frozen.bytes());
    RC_ASSERT(hash == tensor::Digest::of(live));
  });
  REQUIRE(holds);
}

TEST_CASE("shards get even parts of one large tensor") {
  const ModelLayout layout({{"small", Dtype::f32, {10}}, {"large", Dtype::f32, {30'000, 1000}}});
  for (std::size_t shard = 0; shard < 3; ++shard)
    CHECK(static_cast<double>(Slicing(layout, {shard, 3}).live_bytes()) == Approx(40e6).epsilon(0.01));
}

}  // namespace fedring::update
