// Times rounds of a 25 MB model on realms of 2 trainers, each realm behind a shaped link, in turns with a
// bare upload and download of as many bytes on one more such link. It prints both lists of seconds as JSON.
// It takes the privilege to make network namespaces.
//
// Usage: bench-link REALMS MBIT_PER_S ROUND_TRIP_MS CONGESTION_CONTROL
#include <fmt/core.h>

#include "bench/programs/drill.hpp"
#include "bench/programs/hosts.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::bench {
namespace {

using channels::Fault;
using Stream = std::shared_ptr<channels::Stream>;

constexpr std::size_t model_bytes = 25'000'000;
constexpr int passes = 2;
constexpr int times_in_a_pass = 3;  // After one that warms the connections up.
constexpr channels::Duration patience = std::chrono::seconds(30);

channels::Stream::Done then(channels::Callback next) {
  return [next = std::move(next)](const Fault& fault, std::size_t) {
    fault ? throw RunError("the bare transfer failed: " + fault.cause) : next();
  };
}

void time_bare(const Hosts::Host& host, json& times) {
  channels::Loop loop;
  Stream hub;
  const channels::Listener listener(loop, {Hosts::hub}, patience, [&](Stream accepted) {
    hub = std::move(accepted);
    loop.stop();
  });
  Stream site;
  host.visit([&] {
    site = channels::dial(loop, listener.address(), patience);
    loop.run();
  });
  std::vector<std::byte> at_site(model_bytes, std::byte{1});
  std::vector<std::byte> at_hub(model_bytes);
  std::vector<std::byte> back(model_bytes);
  for (int i = 0; i <= times_in_a_pass; ++i) {
    const channels::Duration began = channels::steady_time();
    site->write({}, at_site, then([] {}));
    hub->read(at_hub, model_bytes, then([&] { hub->write({}, at_hub, then([] {})); }));
    site->read(back, model_bytes, then([&] { loop.stop(); }));
    loop.run();
    if (i > 0) times.push_back(job::in_seconds(channels::steady_time() - began));
  }
  if (back != at_site) throw RunError("the bare transfer brought back other bytes");
}

void time_rounds(const std::map<std::string, Hosts::Host>& realms, json& times) {
  json job = Drill::job("weights", 2, model_bytes / sizeof(float));
  json& trainers = job["roles"]["trainer"]["realms"] = json::object();
  for (const auto& [realm, host] : realms) trainers[realm] = 2;
  Drill drill(job, Drill::across(realms));
  for (int i = 0; i < times_in_a_pass; ++i) times.push_back(drill.await_rounds(1)["seconds"]);
  drill.stop_and_audit();
}

int run(const std::vector<std::string>& words) {
  if (words.size() != 4)
    throw InputError("usage: bench-link REALMS MBIT_PER_S ROUND_TRIP_MS CONGESTION_CONTROL");
  const Hosts::Wire wire{std::stod(words[1]) * 1e6 / 8, std::chrono::milliseconds(std::stoi(words[2])),
                         words[3]};
  Hosts hosts;
  std::map<std::string, Hosts::Host> realms;
  while (realms.size() < std::stoul(words[0]))
    realms.emplace(fmt::format("site{}", realms.size()), hosts.add(wire));
  const Hosts::Host spare = hosts.add(wire);
  json times;
  for (int pass = 0; pass < passes; ++pass) {
    time_bare(spare, times["bare"]);
    time_rounds(realms, times["rounds"]);
  }
  fmt::print("{}\n", times.dump());
  return status_done;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run({argv + 1, argv + argc}); });
}
