#include "update/sharding.hpp"

#include <rapidcheck.h>

#include "tests/support/catch.hpp"

namespace fedring::update {

TEST_CASE("each byte of a sharded layout has one owner and a rank's pieces lie end to end") {
  const bool holds = rc::check([] {
    const auto shards = *rc::gen::inRange<std::uint64_t>(1, 5);
    std::vector<std::vector<Sharding::Range>> held(shards * *rc::gen::inRange(1, 3));
    std::vector<tensor::Spec> specs(*rc::gen::inRange(1, 6));
    for (tensor::Spec& spec : specs)
      spec = {std::to_string(&spec - specs.data()), Dtype::u8, {*rc::gen::inRange<std::uint64_t>(0, 9)}};
    const tensor::Layout layout(specs);
    for (const tensor::Layout::Entry& entry : layout.entries()) {
      const bool is_whole = *rc::gen::arbitrary<bool>();
      const std::uint64_t chunk = is_whole ? entry.bytes : (entry.bytes + shards - 1) / shards;
      for (std::size_t rank = 0; rank < held.size(); ++rank) {
        const std::uint64_t first = is_whole ? 0 : std::min(chunk * (rank % shards), entry.bytes);
        held[rank].push_back({first, std::min(chunk, entry.bytes - first)});
      }
    }
    const Sharding sharding(layout, held);
    const auto first = *rc::gen::inRange<std::uint64_t>(0, layout.bytes() + 1);
    const auto bytes = *rc::gen::inRange<std::uint64_t>(0, layout.bytes() - first + 1);

    std::vector<int> owners(bytes);
    for (std::size_t rank = 0; rank < held.size(); ++rank) {
      for (const auto& piece : sharding.pieces_of(rank, Sharding::Role::owner, first, bytes)) {
        for (std::uint64_t i = 0; i < piece.bytes; ++i) ++owners.at(piece.offset + i - first);
      }
      const auto pieces = sharding.pieces_of(rank, Sharding::Role::holder, first, bytes);
      for (std::size_t i = 1; i < pieces.size(); ++i)
        RC_ASSERT(pieces[i].local == pieces[i - 1].local + pieces[i - 1].bytes);
    }
    RC_ASSERT(owners == std::vector(bytes, 1));
  });
  CHECK(holds);
}

TEST_CASE("shards that overlap or leave a gap are refused") {
  const tensor::Layout layout({{"w", Dtype::u8, {4}}});
  const Sharding::Range second =
      GENERATE(Sharding::Range{1, 3}, Sharding::Range{3, 1}, Sharding::Range{2, 1});
  CHECK_THROWS_WITH(Sharding(layout, {{{0, 2}}, {second}}),
                    R"(the ranks' shards of tensor "w" overlap or leave a gap)");
}

}  // namespace fedring::update
