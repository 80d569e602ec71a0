#include "aggregator/process/termination.hpp"

#include <csignal>

#include "tests/support/catch.hpp"

namespace fedring::aggregator {

TEST_CASE("a signal outlasts an incarnation that has ignored it or has never read it") {
  const bool is_read = GENERATE(true, false);
  Termination termination;
  CHECK_FALSE(termination.signal());
  {
    channels::Loop incarnation;
    incarnation.on_termination([&](const char*) { incarnation.stop(); });
    REQUIRE(std::raise(SIGTERM) == 0);
    if (is_read) incarnation.run();
  }
  CHECK(termination.signal() == "SIGTERM");
}

}  // namespace fedring::aggregator
