#include "update/streaming.hpp"

#include <rapidcheck.h>

#include "tests/support/catch.hpp"
#include "update/slices.hpp"

namespace fedring::update {

TEST_CASE("the fragments cover a model once, and are of one size to within a few numbers") {
  const bool holds = rc::check([] {
    std::vector<tensor::Spec> specs(*rc::gen::inRange(1, 30));
    for (tensor::Spec& spec : specs) {
      const std::string block = *rc::gen::element<std::string>("head", "h.0", "h.1", "h.2", "h.10");
      spec = {block + ".w" + std::string(&spec - specs.data(), 'x'),
              *rc::gen::element(Dtype::f64, Dtype::f32, Dtype::bf16),
              {4 * *rc::gen::inRange<std::uint64_t>(1, 9000)}};
    }
    const tensor::Layout layout = ModelLayout(specs).live;
    const auto fragments = *rc::gen::inRange<std::uint64_t>(1, 9);

    std::uint64_t end = 0;
    std::uint64_t last = 0;
    std::map<std::uint64_t, std::uint64_t> sizes;
    for (const FragmentRange& range : cut_into_fragments(layout, fragments)) {
      RC_ASSERT(range.offset == end && range.bytes > 0 && range.offset % 8 == 0);
      RC_ASSERT(range.fragment >= 1 && range.fragment <= fragments && range.fragment != last);
      std::tie(end, last) = std::pair(range.end(), range.fragment);
      sizes[range.fragment] += range.bytes;
    }
    RC_ASSERT(end == layout.bytes());
    for (const auto& [fragment, bytes] : sizes) RC_ASSERT(bytes <= layout.bytes() / fragments + 8);
  });
  CHECK(holds);
}

TEST_CASE("a fragment has blocks from every depth of the model") {
  std::vector<tensor::Spec> specs(12);
  for (std::size_t block = 0; block < specs.size(); ++block)
    specs[block] = {"h." + std::to_string(block) + ".weight", Dtype::f32, {64}};
  std::vector<std::uint64_t> fragments;
  for (const FragmentRange& range : cut_into_fragments(ModelLayout(specs).live, 3))
    fragments.push_back(range.fragment);
  CHECK(fragments == std::vector<std::uint64_t>{1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3});
}

}  // namespace fedring::update
