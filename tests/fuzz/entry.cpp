// libFuzzer's entry points. FUZZ_TARGET names the target, and its seeds are written into the folder
// FUZZ_CORPUS. Without a target, the program lists them all.
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "job/plan.hpp"
#include "tests/fuzz/targets.hpp"

namespace {

const fedring::fuzz::Target& target() {
  static const auto& chosen =
      fedring::fuzz::target_named(fedring::job::flag_or_environment("", "FUZZ_TARGET"));
  return chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (fedring::job::flag_or_environment("", "FUZZ_TARGET").empty()) {
    for (const fedring::fuzz::Target& each : fedring::fuzz::all_targets()) std::cout << each.name << '\n';
    std::cout.flush();
    std::quick_exit(0);
  }
  const std::filesystem::path corpus = fedring::job::flag_or_environment("", "FUZZ_CORPUS");
  int count = 0;
  for (const std::string& seed : target().seeds())
    std::ofstream(corpus / ("seed-" + std::to_string(++count)), std::ios::binary) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target().parse({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
