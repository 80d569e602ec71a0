#include "update/fragment.hpp"

#include <rapidcheck.h>

#include "tests/support/catch.hpp"

namespace fedring::update {

TEST_CASE("a fragment's pieces cover its range in order and cross neither a tensor nor a window") {
  const bool holds = rc::check([] {
    std::vector<tensor::Spec> specs(*rc::gen::inRange(1, 6));
    for (tensor::Spec& spec : specs) {
      spec = {std::to_string(&spec - specs.data()),
              Dtype::f32,
              {*rc::gen::element<std::uint64_t>(0, 1, 1000, tensor::window_bytes / 4, 2'500'000)}};
    }
    const tensor::Layout layout(specs);
    const auto first = 4 * *rc::gen::inRange<std::uint64_t>(0, layout.bytes() / 4 + 1);
    const auto bytes = 4 * *rc::gen::inRange<std::uint64_t>(0, (layout.bytes() - first) / 4 + 1);
    const auto fragment = Fragment::range(layout, first, bytes);

    std::uint64_t covered = 0;
    for (const Fragment::Window window : fragment.windows()) {
      for (const Fragment::Piece& piece : window) {
        RC_ASSERT(piece.bytes > 0U && piece.at == covered);
        RC_ASSERT(fragment.entry_of(piece).offset + piece.within == first + covered);
        RC_ASSERT(piece.within + piece.bytes <= fragment.entry_of(piece).bytes);
        covered += piece.bytes;
        RC_ASSERT((covered - 1) / tensor::window_bytes == window.front().at / tensor::window_bytes);
      }
    }
    RC_ASSERT(covered == bytes && fragment.bytes() == bytes);
  });
  CHECK(holds);
}

}  // namespace fedring::update
