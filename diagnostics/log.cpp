#include "diagnostics/log.hpp"

#include <fmt/chrono.h>

#include <cstdio>

#include "diagnostics/wording.hpp"

namespace fedring::log {

// One write keeps the lines of several threads apart, and a closed stderr is no reason to fail.
void write(Level level, std::string_view text) {
  using std::chrono::system_clock;
  const system_clock::time_point now = system_clock::now();
  const std::string line =
      fmt::format("{:%F %T}.{:03} {}: {}\n", fmt::localtime(system_clock::to_time_t(now)),
                  now.time_since_epoch() / std::chrono::milliseconds(1) % 1000,
                  level == Level::info ? "info" : "warning", printable(text));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace fedring::log
