// The aggregator's processes, one for each shard and each middle realm.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "channels/stream/network.hpp"
#include "job/tier.hpp"

namespace fedring::aggregator {

struct Options {
  channels::Network network;
  job::Binding listen;
  std::optional<job::Address> advertise;  ///< What committers dial, if a gateway stands in front of `listen`.
  std::filesystem::path out;
  std::size_t shard = 0;
  std::optional<std::uint64_t> from_round;  ///< The checkpoint to go on from, if not the newest.
  /// Is called with the realm of each trainer that comes, and may add that realm to the job.
  std::function<void(const std::string& realm)> expect_realm;
  std::optional<int> rule_socket;  ///< To the program that has started this process, if that has the rule.
};

// These functions return when the job is done or a signal stops the process. They throw InputError and
// RunError.

/// Runs shard 0 of the root aggregator, which also makes all decisions.
void run_coordinator(const job::Job& job, const Options& options);
/// Runs any other shard of the root aggregator.
void run_shard_worker(const job::Job& job, const Options& options);
/// Runs a middle aggregator, which is one process.
void run_middle(const job::Tier& tier, const Options& options);

}  // namespace fedring::aggregator
