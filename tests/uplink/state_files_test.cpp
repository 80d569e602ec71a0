#include "uplink/state_files.hpp"

#include "diagnostics/error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

namespace fedring::uplink {
namespace {

using roles::trainer::SavedRounds;
using tensor::Buffer;

constexpr roles::RunId run{7};

SavedState state_of(std::uint64_t round, const std::string& text) {
  return {run, {round}, 9, {Buffer(), Buffer::copy_of(text)}};
}

std::size_t files_in(const test::TempFolder& folder) {
  return std::distance(std::filesystem::directory_iterator(folder.path()), {});
}

}  // namespace

TEST_CASE("a saved state is refused by name whichever byte is changed or cut off") {
  const test::TempFolder folder;
  StateFiles(folder.path(), "state").write(state_of(3, "moments"));
  const std::string whole = test::read_file(folder / "round-3.state");
  CHECK(StateFiles(folder.path(), "state").read({3}, run).parts.at(1).text() == "moments");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, at), whole + changed[at]}) {
      folder.write("round-3.state", damaged);
      StateFiles files(folder.path(), "state");
      REQUIRE_THROWS_WITH(files.read({3}, run), ContainsSubstring("round-3.state: "));
    }
  }
}

TEST_CASE("a state that is written over a longer one's file reads as itself and leaves no other file") {
  const test::TempFolder folder;
  folder.write("draft-of-a-killed-process.state", "half");
  folder.write("round-2.state.bak", "the user's");
  StateFiles files(folder.path(), "state");
  files.retain({});
  for (std::uint64_t round = 1; round <= 5; ++round) {
    files.write(state_of(round, std::string(100 - round, 'x')));
    CHECK(files_in(folder) <= 3);
    files.retain({{round}});
  }
  files.remove_draft();
  CHECK(files_in(folder) == 2);
  StateFiles again(folder.path(), "state");
  CHECK(again.rounds() == SavedRounds{{5}});
  CHECK(again.read({5}, run).parts.at(1).text() == std::string(95, 'x'));
  CHECK_THROWS_WITH(again.read({5}, {8}), ContainsSubstring("another run"));
}

TEST_CASE("a site keeps its last state and its state at each checkpoint") {
  const SavedRounds saved{{0}, {3}, {4}, {6}, {9}, {11}};
  const auto kept = [](std::initializer_list<roles::Round> rounds) { return roles::KeptCheckpoints{rounds}; };
  CHECK(roles::trainer::needed_of(saved, {10}, kept({{5}, {8}})) == SavedRounds{{4}, {6}, {9}});
  CHECK(roles::trainer::needed_of(saved, {9}, kept({{9}})) == SavedRounds{{9}});
  CHECK(roles::trainer::needed_of(saved, {2}, kept({{0}})) == SavedRounds{{0}});
}

}  // namespace fedring::uplink
