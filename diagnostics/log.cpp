#include "diagnostics/log.hpp"

#include <fmt/chrono.h>

#include <cstdio>

#include "diagnostics/wording.hpp"

namespace fedring::log {

// A single write keeps the lines of several threads apart. Its result is ignored, as stderr may be closed.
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
