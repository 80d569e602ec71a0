#include "update/codec.hpp"

#include <hwy/targets.h>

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
  CHECK(is_well_formed(numbers, encoded));
  decode(numbers, bytes_of(decoded), encoded);
  CHECK(extent_of_decoded(numbers, encoded).is_finite == tensor::all_finite(Dtype::f32, bytes_of(decoded)));
  return {decoded, values};
}

Floats normal_floats(std::size_t count) {
  std::mt19937 random(count);
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

/// Whether these bytes are a well-formed encoding of `count` numbers, after `header` bytes of zeros.
bool accepts(Codec codec, std::size_t count, std::size_t header, std::vector<std::uint8_t> bytes) {
  bytes.insert(bytes.begin(), header, 0);
  const EncodedSection numbers{{Dtype::f32, Kind::parameter, 0, 4 * count}, codec};
  REQUIRE(bytes.size() == encoded_bytes_of(numbers));
  return is_well_formed(numbers, std::as_bytes(std::span(bytes)));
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

TEST_CASE("int4 takes the nearest level and the larger one in a tie") {
  const auto below = [](float value) { return std::nextafter(value, 0.0F); };
  CHECK(through(Codec::int4, {-192, 144, below(144), -72, 5, 4.5, below(4.5), -1.5, below(1.5), -0.0F, 13})
            .first == Floats{-192, 192, 96, -96, 6, 6, 3, -3, 0, 0, 12});
  CHECK(through(Codec::int4, {0, 1e-37F}) == std::pair(Floats{0, 0}, Floats{0, 1e-37F}));
  CHECK(through(Codec::int4, {8, 1, 0.375F, 0.25F}, 254).first == Floats{8, 1, 0.375F, 0.1875F});
}

TEST_CASE("topk decodes each kept number to the mean of its bin") {
  // The ten largest have a mean of 0 and a deviation of 10.2, so the outer bins begin at 15.3.
  const Floats kept{-20, -5, -4, -4, -3, 2, 3, 4, 6, 21};
  const Floats levels{-20, -4, -4, -4, -4, 3.75, 3.75, 3.75, 3.75, 21};
  Floats values(577, 1);
  Floats expected(values.size());
  for (std::size_t i = 0; i < kept.size(); ++i) {
    values[64 * i] = kept[i];
    expected[64 * i] = levels[i];
  }
  const auto [decoded, rest] = through(Codec::topk, values);
  CHECK(decoded == expected);
  for (std::size_t i = 0; i < values.size(); ++i) REQUIRE(rest[i] == values[i] - expected[i]);
}

TEST_CASE("the downloads of topk keep one number in 16 on each side of a chunk's border") {
  Floats values(19, 1);
  values[1] = 254;
  values[5] = -127;
  values[18] = 2.25F;
  Floats expected(values.size());
  expected[1] = 254;
  expected[5] = -127;
  expected[18] = 2;
  CHECK(through(Codec::topk_int8, values, chunk_numbers - 2).first == expected);
}

TEST_CASE("no codec hides NaN or Inf") {
  const Codec codec = GENERATE(Codec::bf16, Codec::int8, Codec::int4, Codec::topk, Codec::topk_int8);
  Floats values = normal_floats(GENERATE(1, 5000));
  values[values.size() / 2] = GENERATE(NAN, -NAN, INFINITY, -INFINITY);
  Floats decoded = through(codec, values).first;
  CHECK_FALSE(tensor::all_finite(Dtype::f32, bytes_of(decoded)));
}

TEST_CASE("every instruction set encodes and decodes to the same bits") {
  const Codec codec = GENERATE(Codec::int4, Codec::topk, Codec::topk_int8);
  const Floats values = normal_floats(20'001);
  const auto expected = through(codec, values, 77);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    CHECK((through(codec, values, 77) == expected));
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST_CASE("malformed nibbles, indices and padding are refused") {
  CHECK(accepts(Codec::int4, 3, 4, {0xF1, 0x09}));
  CHECK_FALSE(accepts(Codec::int4, 3, 4, {0xF8, 0x09}));  // A negative zero.
  CHECK_FALSE(accepts(Codec::int4, 3, 4, {0x81, 0x09}));
  CHECK_FALSE(accepts(Codec::int4, 3, 4, {0xF1, 0x19}));        // Padding.
  CHECK_FALSE(accepts(Codec::int4, 1, 2, {0x80, 0xBF, 0x01}));  // A negative scale.

  CHECK(accepts(Codec::topk, 65, 16, {0x0F, 0x01, 0x00, 0x04}));        // The indices 1 and 64.
  CHECK_FALSE(accepts(Codec::topk, 65, 16, {0x0F, 0x01, 0x10, 0x04}));  // 1 and 65.
  CHECK_FALSE(accepts(Codec::topk, 65, 16, {0x0F, 0x40, 0x00, 0x04}));  // 64 twice.
  CHECK_FALSE(accepts(Codec::topk, 65, 16, {0x0F, 0x40, 0x10, 0x00}));  // 64 and 1.
  CHECK_FALSE(accepts(Codec::topk, 65, 16, {0x1F, 0x01, 0x00, 0x04}));  // The bins' padding.

  CHECK(accepts(Codec::topk_int8, 16, 4, {0x7F, 0x0F, 0x00}));
  CHECK_FALSE(accepts(Codec::topk_int8, 16, 4, {0x7F, 0x10, 0x00}));
  CHECK_FALSE(accepts(Codec::topk_int8, 16, 4, {0x7F, 0x0F, 0x10}));  // The indices' padding.
}

TEST_CASE("each shard's slices have their places in one encoded delta and raw numbers stay aligned") {
  const ModelLayout layout({{"d", Dtype::f64, {43001}},
                            {"n", Dtype::i64, {3}, Kind::buffer},
                            {"w", Dtype::f32, {70'001}},
                            {"v", Dtype::f32, {5000}, Kind::buffer},
                            {"h", Dtype::bf16, {239'001}}});
  const Codec codec = GENERATE(Codec::bf16, Codec::int8, Codec::int4, Codec::topk);
  const Slicing whole(layout, {.codec = codec});
  for (std::size_t shard = 0; shard < 3; ++shard) {
    const Slicing part(layout, {.shard = shard, .shards = 3, .codec = codec});
    std::uint64_t end = 0;
    for (const Slice& slice : part.live()) {
      Slice before = whole.ending_in(slice.offset, UINT32_MAX).front();
      REQUIRE(before.encoded_offset == before.local_encoded_offset);
      before.bytes = slice.offset - before.offset;
      REQUIRE(slice.encoded_offset == before.encoded_offset + encoded_bytes_of(before));
      REQUIRE(slice.download_offset == before.download_offset + encoded_bytes_of(before.as_download()));
      REQUIRE(std::exchange(end, slice.local_encoded_offset + encoded_bytes_of(slice)) <=
              slice.local_encoded_offset);
      REQUIRE((slice.codec != Codec::raw || slice.local_encoded_offset % tensor::size_of(slice.dtype) == 0));
    }
  }
}

}  // namespace fedring::update
