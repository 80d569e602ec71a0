#include "aggregator/shard/staging.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

namespace fedring::aggregator {

TEST_CASE("a spilled commit's file serves another one only when nobody holds it") {
  const test::TempFolder folder;
  tensor::Pool pool;
  Staging staging(pool, folder.path(), 0);
  const auto first_byte = [](const StagedCommit& staged) {
    std::array<std::byte, 1> scratch{};
    return staged.read(0, scratch).front();
  };
  StagedCommit first = staging.make_room(1);
  first.file->write(0, std::array{std::byte{1}});
  const StagedCommit second = staging.make_room(1);
  second.file->write(0, std::array{std::byte{2}});
  CHECK(first_byte(first) == std::byte{1});
  first = {};
  CHECK(first_byte(staging.make_room(1)) == std::byte{1});
}

}  // namespace fedring::aggregator
