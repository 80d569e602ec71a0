// Measures the share of time that two sites train, each behind a shaped link with a round trip of 100 ms. A
// step is a sleep, as a GPU's step is to the host. The share is a round's steps over the time between two
// `round` events. It takes the privilege to make network namespaces, and exits with 1 if a target is missed.
#include <fmt/core.h>

#include "bench/programs/drill.hpp"
#include "bench/programs/hosts.hpp"

namespace fedring::bench {
namespace {

constexpr double model_bytes = 25e6;
constexpr int steps = 60;
constexpr int step_ms = 100;
constexpr double training_s = steps * step_ms / 1e3;
constexpr int timed_rounds = 5;

struct Case {
  const char* name;
  double slowdown;  // Of the link that sends the model one way in half of a round's training.
  const char* compression;
  bool streams;
  double target;
};

Hosts::Wire wire_of(double slowdown) {
  return {model_bytes / (training_s / 2) / slowdown, std::chrono::milliseconds(100)};
}

// The link slows down after the first round, whose model travels uncompressed.
double share_of_training(const Case& each) {
  Hosts hosts;
  const std::map<std::string, Hosts::Host> sites{{"eu", hosts.add(wire_of(1))},
                                                 {"us", hosts.add(wire_of(1))}};
  json job = Drill::job("weights", 1, static_cast<std::uint64_t>(model_bytes) / sizeof(float));
  job["model"]["step_ms"] = each.streams ? step_ms : steps * step_ms;
  json& uplink = job["channels"]["uplink"];
  uplink["compression"] = each.compression;
  if (each.streams) uplink["streaming"] = {{"steps", steps}, {"fragments", 3}, {"delay", 16}, {"mix", 0}};
  Drill drill(job, Drill::across(sites));
  for (const auto& [realm, host] : sites) hosts.reshape(host, wire_of(each.slowdown));
  const double began = drill.await_rounds(2)["time"];
  json last;
  for (int i = 0; i < timed_rounds; ++i) {
    last = drill.await_rounds(1);
    if (last["commits"].size() != sites.size()) throw RunError("a round lacks a site: " + last.dump());
  }
  // Under topk, the model trails the sum of the deltas.
  if (each.compression != std::string("topk")) drill.stop_and_audit();
  return timed_rounds * training_s / (last["time"].get<double>() - began);
}

int run() {
  int status = status_done;
  for (const Case& each :
       {Case{"plain rounds", 1, "none", false, 0}, Case{"streaming", 1, "none", true, 0.95},
        Case{"20 times slower, topk", 20, "topk", false, 0},
        Case{"20 times slower, topk and streaming", 20, "topk", true, 0.9}}) {
    const double share = share_of_training(each);
    fmt::print("{}: trains for {:.1f}% of the time{}\n", each.name, 100 * share,
               each.target > 0 ? fmt::format(" (at least {:.0f}%)", 100 * each.target) : "");
    std::fflush(stdout);
    if (share < each.target) status = status_failed;
  }
  return status;
}

}  // namespace
}  // namespace fedring::bench

int main() { return fedring::exit_status_of(fedring::bench::run); }
