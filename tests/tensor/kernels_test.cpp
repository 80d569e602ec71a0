#include "tensor/kernels.hpp"

#include <rapidcheck.h>

#include <cmath>
#include <numeric>

#include "tensor/buffer.hpp"
#include "tensor/cache.hpp"
#include "tensor/hash.hpp"
#include "tensor/layout.hpp"
#include "tensor/strided.hpp"
#include "tests/support/catch.hpp"

namespace fedring::tensor {

namespace {

template <class T>
Out bytes(std::vector<T>& values, std::size_t skipped = 0) {
  return std::as_writable_bytes(std::span(values).subspan(skipped));
}

/// What the bits of a 16-bit float stand for, by the definition of the format.
double meaning(std::uint32_t bits, int fraction_bits) {
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  const double fraction = std::ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
  const double special = fraction > 0 ? NAN : INFINITY;
  const double size = std::ldexp(exponent > 0 ? 1 + fraction : fraction, std::max(exponent, 1) - top / 2);
  return (bits >= 0x8000 ? -1 : 1) * (exponent == top ? special : size);
}

}  // namespace

TEMPLATE_TEST_CASE("kernels round as the scalar expression does at any length and alignment", "", float,
                   double) {
  using T = TestType;
  REQUIRE(rc::check([](const std::vector<std::pair<float, float>>& pairs, float weight) {
    std::vector<T> a{0};
    std::vector<T> b{0};
    for (const auto& [first, second] : pairs) {
      a.push_back(first);
      b.push_back(second);
    }
    std::vector<T> out(pairs.size());
    const auto is = [&](const std::function<T(T, T)>& expected) {
      std::vector<T> all(out.size());
      std::transform(a.begin() + 1, a.end(), b.begin() + 1, all.begin(), expected);
      RC_ASSERT(out == all);
    };
    scale(dtype_of<T>(), bytes(out), bytes(a, 1), weight);
    is([&](T x, T) { return weight * x; });
    add_scaled(dtype_of<T>(), bytes(out), bytes(a, 1), bytes(b, 1), weight);
    is([&](T x, T y) { return x + weight * y; });
    maximum(dtype_of<T>(), bytes(out), bytes(a, 1), bytes(b, 1));
    is([](T x, T y) { return std::max(x, y); });
    RC_ASSERT(subtract(dtype_of<T>(), bytes(out), bytes(a, 1), bytes(b, 1)));
    is(std::minus{});
  }));
}

TEST_CASE(
    "a difference that is written past the cache is right at any alignment, and shows NaN at its ends") {
  const std::size_t before = GENERATE(0, 1, 15);
  const std::size_t count = most_bytes_to_cache / sizeof(float) + GENERATE(1, 100);
  std::vector<float> after(count);
  std::iota(after.begin(), after.end(), 1.0F);
  std::vector<float> ones(count, 1);
  std::vector<float> out(before + count + 1, -1);
  std::vector expected = out;
  std::iota(&expected[before], &expected[before + count], 0.0F);
  const Out place = bytes(out, before).first(count * sizeof(float));
  CHECK(subtract(Dtype::f32, place, bytes(after), bytes(ones)));
  CHECK((out == expected));
  ones[GENERATE_COPY(std::size_t{0}, count / 2, count - 1)] = NAN;
  CHECK_FALSE(subtract(Dtype::f32, place, bytes(after), bytes(ones)));
}

TEST_CASE("a copy past the cache fills its output and no more, at any length and alignment") {
  REQUIRE(rc::check([](std::vector<std::uint8_t> in) {
    const std::size_t before = *rc::gen::inRange(0, 64);
    std::vector<std::uint8_t> out(before + in.size() + 64, 7);
    std::vector expected = out;
    std::ranges::copy(in, std::span(expected).subspan(before).begin());
    copy_past_cache(bytes(out, before).first(in.size()), bytes(in));
    RC_ASSERT(out == expected);
  }));
}

TEST_CASE("NaN and Inf are found wherever they are and only a buffer may keep them") {
  const float poison = GENERATE(NAN, INFINITY, -INFINITY);
  const Dtype dtype = GENERATE(Dtype::f32, Dtype::f16, Dtype::bf16);
  std::vector<float> out(70, 1);
  const auto narrowed = [&](std::vector<float> values) {
    std::vector<std::byte> narrow_values(values.size() * size_of(dtype));
    narrow(dtype, narrow_values, bytes(values));
    return narrow_values;
  };
  const std::vector<std::byte> ones = narrowed(out);
  CHECK((all_finite(dtype, ones) && extent_of(dtype, ones).is_finite));
  for (std::size_t i = 0; i < out.size(); ++i) {
    std::vector<float> values(out.size(), 1);
    values[i] = poison;
    CHECK_FALSE(all_finite(dtype, narrowed(values)));
    std::vector<float> uneven = values;
    uneven[(i + 1) % out.size()] = -3;
    const Extent extent = extent_of(dtype, narrowed(uneven));
    CHECK((extent.largest == 3 && !extent.is_finite));
    CHECK_FALSE(subtract(dtype, bytes(out), narrowed(values), ones));
    CHECK_FALSE(buffer_terms(dtype, bytes(out), narrowed(values), ones));
    for (const auto& after : {narrowed(values), ones}) {
      std::vector<std::byte> next(ones.size());
      CHECK(buffer_terms(dtype, bytes(out), after, narrowed(values)));
      next_buffers(dtype, next, bytes(out), narrowed(values));
      CHECK(next == after);
    }
  }
}

TEST_CASE("every 16-bit float widens exactly and its neighbourhood rounds to it with ties to even") {
  const auto [dtype, fraction_bits] = GENERATE(table<Dtype, int>({{Dtype::f16, 10}, {Dtype::bf16, 7}}));
  std::vector<std::uint16_t> all(1U << 16U);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> widened(all.size());
  widen(dtype, bytes(widened), bytes(all));

  std::vector<float> probes;
  std::vector<std::uint16_t> expected;
  std::size_t wrong = 0;
  for (const std::uint16_t bits : all) {
    const double value = meaning(bits, fraction_bits);
    wrong += std::isnan(value) ? !std::isnan(widened[bits]) : widened[bits] != value;
    if (!std::isfinite(value)) continue;
    const auto above = static_cast<std::uint16_t>(bits + 1);
    const double next = meaning(above, fraction_bits);
    const auto tie = static_cast<float>(
        value + (std::isinf(next) ? value - meaning(bits - 1, fraction_bits) : next - value) / 2);
    probes.insert(probes.end(), {static_cast<float>(value), std::nextafter(tie, 0 * tie), tie,
                                 std::nextafter(tie, 2 * tie)});
    expected.insert(expected.end(), {bits, bits, bits % 2 == 0 ? bits : above, above});
  }
  CHECK(wrong == 0);
  std::vector<std::uint16_t> rounded(probes.size());
  narrow(dtype, bytes(rounded), bytes(probes));
  CHECK((rounded == expected));
}

TEMPLATE_TEST_CASE("integers take their maximum exactly", "", std::int64_t, std::uint64_t, std::int32_t,
                   std::uint16_t, std::int8_t) {
  using Limits = std::numeric_limits<TestType>;
  std::vector<TestType> a{Limits::max() - 1, Limits::min(), 1};
  std::vector<TestType> b{Limits::max() - 2, Limits::min(), Limits::max()};
  std::vector<TestType> out(3);
  fill_lowest(dtype_of<TestType>(), bytes(out));
  for (auto* term : {&a, &b}) maximum(dtype_of<TestType>(), bytes(out), bytes(out), bytes(*term));
  CHECK(out == std::vector<TestType>{Limits::max() - 1, Limits::min(), Limits::max()});
}

TEST_CASE("a tensor with any strides is gathered in row-major order and scattered back") {
  const auto property = [](bool flipped) {
    const auto pick = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to)); };
    const std::vector<std::uint64_t> shape{static_cast<std::uint64_t>(pick(0, 4)),
                                           static_cast<std::uint64_t>(pick(1, 4)),
                                           static_cast<std::uint64_t>(pick(1, 4))};
    std::array order{0, 1, 2};
    for (int turns = pick(0, 6); turns > 0; --turns) std::ranges::next_permutation(order);
    std::vector<std::int64_t> strides(3);
    std::int64_t step = flipped ? -1 : 1;
    for (const int axis : order) {
      strides[axis] = step *= pick(1, 3);
      step *= std::max<std::int64_t>(static_cast<std::int64_t>(shape[axis]), 1);
    }
    std::vector<std::int16_t> memory(1001);
    std::iota(memory.begin(), memory.end(), -500);
    std::vector<std::int16_t> expected(shape[0] * shape[1] * shape[2]);
    for (std::uint64_t i = 0; i < expected.size(); ++i) {
      expected[i] =
          static_cast<std::int16_t>(i / shape[2] / shape[1] * strides[0] +
                                    i / shape[2] % shape[1] * strides[1] + i % shape[2] * strides[2]);
    }
    const Strided view{bytes(memory, 500).data(), Dtype::i16, shape, strides};
    std::vector<std::int16_t> packed(expected.size());
    gather(bytes(packed), view);
    RC_ASSERT(packed == expected);

    std::vector<std::int16_t> marked = memory;
    for (std::int16_t& value : packed) {
      std::int16_t& place = marked[500 + value];
      value = place = static_cast<std::int16_t>(value + 1000);
    }
    scatter(view, bytes(packed));
    RC_ASSERT(memory == marked);
  };
  REQUIRE(rc::check(property));
}

TEMPLATE_TEST_CASE("a transposed tensor of several tiles is gathered and scattered whole", "", std::uint8_t,
                   std::int16_t, std::int32_t, std::int64_t) {
  const auto [rows, columns] = GENERATE(table<std::int64_t, std::int64_t>(
      {{600, 9}, {9, 130}, {100, 128}, {67, 5}, {4, 4}, {3, 49}, {301, 203}}));
  std::vector<TestType> memory(2 * rows * columns);
  std::iota(memory.begin(), memory.end(), 0);
  std::vector<TestType> expected(memory.size());
  for (std::int64_t i = 0; i < std::ssize(expected); ++i)
    expected[i] =
        static_cast<TestType>(i / columns / rows * rows * columns + i / columns % rows + i % columns * rows);
  const std::vector shape{std::uint64_t{2}, static_cast<std::uint64_t>(rows),
                          static_cast<std::uint64_t>(columns)};
  const std::vector<std::int64_t> strides{rows * columns, 1, rows};

  std::vector<TestType> packed(memory.size());
  gather(bytes(packed), {bytes(memory).data(), dtype_of<TestType>(), shape, strides});
  CHECK(packed == expected);
  std::vector<TestType> again(memory.size());
  scatter({bytes(again).data(), dtype_of<TestType>(), shape, strides}, bytes(packed));
  CHECK(again == memory);
}

TEST_CASE("a pool hands a buffer out again only when its last slice is gone") {
  Pool pool;
  Buffer buffer = pool.take(4096);
  const void* address = buffer.bytes().data();
  Buffer slice = buffer.slice(4000, 1000);
  CHECK(slice.size() == 96);
  buffer = {};
  const Buffer other = pool.take(4096);
  CHECK(static_cast<const void*>(other.bytes().data()) != address);
  slice = {};
  CHECK(static_cast<const void*>(pool.take(4096).bytes().data()) == address);
}

TEST_CASE("a digest of pieces in any order equals that of the whole and knows where they lie") {
  std::string text(100'000, 'x');
  text[10] = 'y';
  const auto bytes = std::as_bytes(std::span(text));
  constexpr std::size_t border = 3 * Digest::block_bytes;
  Digest first;
  first.add(777, bytes.subspan(777, border - 777));
  first.add(0, bytes.first(777));
  Digest second;
  second.add(border, bytes.subspan(border));
  const std::uint64_t whole = Digest::of(bytes);
  CHECK(first.value() + second.value() == whole);
  Digest head;  // Two processes share a block.
  Digest tail;
  head.add(0, bytes.first(border + 5));
  tail.add(border + 5, bytes.subspan(border + 5));
  head.merge(tail.encode());
  CHECK(head.value() == whole);
  std::swap(text[10], text[10 + Digest::block_bytes]);
  CHECK(Digest::of(bytes) != whole);
  CHECK(hash({}) == 0x2D06800538D394C2);  // XXH3's published value for no input.
}

}  // namespace fedring::tensor
