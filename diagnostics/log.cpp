#include "diagnostics/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "diagnostics/wording.hpp"

namespace fedring::log {

void write(Level level, std::string_view text) {
  // Not spdlog's default logger, which belongs to the program that links this library.
  static spdlog::logger logger = [] {
    spdlog::logger made("fedring", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%d %T.%e %l: %v");
    return made;
  }();
  logger.log(level == Level::info ? spdlog::level::info : spdlog::level::warn, printable(text));
}

}  // namespace fedring::log
