#include "tensor/strided.hpp"

#include <rapidcheck.h>

#include <numeric>

#include "tests/support/catch.hpp"

namespace fedring::tensor {

TEST_CASE("the blocks of any run of a permuted tensor's elements give that run") {
  const bool holds = rc::check([] {
    const auto shape = *rc::gen::container<std::vector<std::uint64_t>>(*rc::gen::inRange<std::size_t>(0, 5),
                                                                       rc::gen::inRange<std::uint64_t>(1, 6));
    const auto innermost = *rc::gen::inRange<std::size_t>(0, 5);
    std::vector<std::int64_t> strides(shape.size());
    std::int64_t count = 1;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const std::size_t axis = (innermost + i) % shape.size();
      strides[axis] = std::exchange(count, count * static_cast<std::int64_t>(shape[axis]));
    }
    std::vector<std::int32_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    const Strided tensor{reinterpret_cast<std::byte*>(numbers.data()), Dtype::i32, shape, strides};
    std::vector<std::int32_t> packed(count);
    gather(std::as_writable_bytes(std::span(packed)), tensor);

    const auto first = *rc::gen::inRange<std::size_t>(0, count);
    std::vector<std::int32_t> run(*rc::gen::inRange<std::size_t>(1, count - first + 1), -1);
    for_each_block(tensor, first, run.size(), [&](const Strided& block, std::uint64_t before) {
      gather(std::as_writable_bytes(std::span(run).subspan(before, block.elements())), block);
    });
    RC_ASSERT(std::ranges::equal(run, std::span(packed).subspan(first, run.size())));
  });
  CHECK(holds);
}

}  // namespace fedring::tensor
