#include "tensor/kernels.hpp"

#include <rapidcheck.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "tensor/buffer.hpp"
#include "tensor/hash.hpp"

namespace fedring::tensor {

TEST_CASE("kernels round as the scalar expression does at any length and alignment") {
  REQUIRE(rc::check([](const std::vector<std::pair<float, float>>& pairs, float weight) {
    std::vector<float> a{0};
    std::vector<float> b{0};
    for (const auto& [first, second] : pairs) {
      a.push_back(first);
      b.push_back(second);
    }
    const auto x = std::span(a).subspan(1);
    const auto y = std::span(b).subspan(1);
    std::vector<float> out(x.size());
    const auto is = [&](const std::function<float(std::size_t)>& expected) {
      for (std::size_t i = 0; i < out.size(); ++i) {
        const bool equal = out[i] == expected(i);
        RC_ASSERT(equal);
      }
    };
    scale(out, x, weight);
    is([&](std::size_t i) { return weight * x[i]; });
    add_scaled(out, x, y, weight);
    is([&](std::size_t i) { return x[i] + weight * y[i]; });
    maximum(out, x, y);
    is([&](std::size_t i) { return std::max(x[i], y[i]); });
    RC_ASSERT(subtract(out, x, y));
    is([&](std::size_t i) { return x[i] - y[i]; });
  }));
}

TEST_CASE("NaN and Inf are found wherever they are") {
  const float poison = GENERATE(NAN, INFINITY, -INFINITY);
  const std::vector<float> ones(70, 1);
  std::vector<float> out(ones.size());
  CHECK(all_finite(ones));
  for (std::size_t i = 0; i < ones.size(); ++i) {
    std::vector<float> values = ones;
    values[i] = poison;
    CHECK_FALSE(all_finite(values));
    CHECK_FALSE(subtract(out, values, ones));
  }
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

TEST_CASE("hashing in pieces equals hashing at once") {
  std::string text(100'000, 'x');
  const auto bytes = std::as_bytes(std::span(text));
  Hasher hasher;
  hasher.add(bytes.first(777));
  hasher.add(bytes.subspan(777));
  CHECK(hasher.value() == hash(bytes));
  text[50'000] = 'y';
  CHECK(hasher.value() != hash(bytes));
  CHECK(hash({}) == 0x2D06800538D394C2);  // XXH3's published value for no input.
}

}  // namespace fedring::tensor
