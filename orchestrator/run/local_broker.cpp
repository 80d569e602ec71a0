#include "orchestrator/run/local_broker.hpp"

#include <fmt/core.h>

#include <thread>

#include "channels/stream/tcp.hpp"
#include "diagnostics/error.hpp"
#include "orchestrator/provision/broker.hpp"
#include "orchestrator/provision/broker_settings.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

constexpr int attempts = 3;  // Another process may take a free port first.
constexpr channels::Duration longest_start = std::chrono::seconds(20);

}  // namespace

job::Address free_loopback_address() {
  channels::Loop loop;
  return channels::Listener(loop, {"127.0.0.1", 0}, {}, {}).address();
}

LocalBroker::LocalBroker(const std::filesystem::path& folder, const std::optional<job::Address>& address,
                         const std::optional<std::filesystem::path>& kit) {
  for (int attempt = 0; attempt < attempts; ++attempt) {
    address_ = address ? *address : free_loopback_address();
    if (start(folder, broker_settings(address_, kit))) return;
  }
  throw RunError("Mosquitto did not start:\n" + process().output());
}

bool LocalBroker::start(const std::filesystem::path& folder, const std::string& settings) {
  const std::filesystem::path file = folder / settings_file;
  tensor::File(file, tensor::File::Mode::replace).write(0, std::as_bytes(std::span(settings)));
  try {
    process_.emplace(Launch{{mosquitto_program(), "-c", file}, folder / "mosquitto.log"});
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}; {}, or name a broker with --broker", error.what(), how_to_get_mosquitto));
  }
  for (const auto deadline = channels::steady_time() + longest_start; channels::steady_time() < deadline;) {
    if (process().exit_status()) return false;
    if (process().output().find(" running\n") != std::string::npos) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

}  // namespace fedring::orchestrator
