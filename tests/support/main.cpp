#define CATCH_CONFIG_RUNNER
#include <cstdlib>

#include "tests/support/catch.hpp"

int main(int argc, char** argv) {
  ::setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);  // Property tests take the same cases on every run.
  for (const char* name :
       {"FEDRING_JOB", "FEDRING_REALM", "FEDRING_INDEX", "FEDRING_BROKER", "FEDRING_LISTEN"}) {
    ::unsetenv(name);
  }
  return Catch::Session().run(argc, argv);
}
