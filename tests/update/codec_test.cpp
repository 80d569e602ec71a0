#include "update/codec.hpp"

#include <map>
#include <random>
#include <utility>

#include "tests/support/catch.hpp"
#include "update/slices.hpp"

namespace fedring::update {
namespace {

using Floats = std::vector<float>;

tensor::Out bytes_of(Floats& values) { return std::as_writable_bytes(std::span(values)); }

/// Encodes and decodes `values`. Returns the decoded values and the residual.
std::pair<Floats, Floats> through(Codec codec, Floats values, std::uint64_t start = 0) {
  const EncodedSection numbers{{Dtype::f32, Kind::parameter, 4 * start, 4 * values.size()}, codec};
  std::vector<std::byte> encoded(encoded_bytes_of(numbers));
  Floats decoded(values.size());
  encode(numbers, encoded, bytes_of(values));
  decode(numbers, bytes_of(decoded), encoded);
  CHECK(extent_of_decoded(numbers, encoded).is_finite == tensor::all_finite(Dtype::f32, bytes_of(decoded)));
  return {decoded, values};
}

}  // namespace

TEST_CASE("a decoded number is within half a step of the original and the residual is exactly the rest") {
  const Codec codec = GENERATE(Codec::bf16, Codec::int8);
  const std::size_t start = GENERATE(0, 255, 1000);
  std::mt19937 random(start);
  Floats values(1 + random() % 2000);
  std::map<std::size_t, float> largest;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t block = (start + i) / 256;
    values[i] = std::ldexp(std::normal_distribution<float>()(random), 10 * static_cast<int>(block) - 40);
    largest[block] = std::max(largest[block], std::abs(values[i]));
  }
  const auto [decoded, rest] = through(codec, values, start);
  for (std::size_t i = 0; i < values.size(); ++i) {
    REQUIRE(rest[i] == values[i] - decoded[i]);
    REQUIRE(std::abs(rest[i]) <=
            (codec == Codec::bf16 ? std::abs(values[i]) / 256 : largest[(start + i) / 256] / 253.9F));
  }
}

TEST_CASE("int8 keeps what is too small for a scale and does not hide NaN or Inf") {
  CHECK(through(Codec::int8, {0, 1e-44F}) == std::pair(Floats{0, 0}, Floats{0, 1e-44F}));
  for (const float non_finite : {NAN, INFINITY})
    CHECK(std::isnan(through(Codec::int8, {1, non_finite}).first[0]));
}

TEST_CASE("each shard's slices have their places in one encoded delta and raw numbers stay aligned") {
  const ModelLayout layout({{"d", Dtype::f64, {3001}},
                            {"n", Dtype::i64, {3}, Kind::buffer},
                            {"w", Dtype::f32, {70'001}},
                            {"v", Dtype::f32, {5000}, Kind::buffer},
                            {"h", Dtype::bf16, {9001}}});
  const Codec codec = GENERATE(Codec::bf16, Codec::int8);
  const Slicing whole(layout, {.codec = codec});
  for (std::size_t shard = 0; shard < 3; ++shard) {
    const Slicing part(layout, {.shard = shard, .shards = 3, .codec = codec});
    std::uint64_t end = 0;
    for (const Slice& slice : part.live()) {
      Slice before = whole.ending_in(slice.offset, UINT32_MAX).front();
      REQUIRE(before.encoded_offset == before.local_encoded_offset);
      before.bytes = slice.offset - before.offset;
      REQUIRE(slice.encoded_offset == before.encoded_offset + encoded_bytes_of(before));
      REQUIRE(std::exchange(end, slice.local_encoded_offset + encoded_bytes_of(slice)) <=
              slice.local_encoded_offset);
      REQUIRE((slice.codec != Codec::raw || slice.local_encoded_offset % tensor::size_of(slice.dtype) == 0));
    }
  }
}

}  // namespace fedring::update
