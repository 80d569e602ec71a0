// Which shard a process is, under which incarnation of the coordinator, and where its output goes.
#pragma once

#include "job/tier.hpp"
#include "roles/protocol/basics.hpp"

namespace fedring::aggregator {

struct ShardId {
  job::Tier tier;
  std::size_t shard = 0;
  roles::Incarnation coordinator;
  std::filesystem::path out;
  std::optional<int> rule_socket;  ///< As in the process's `Options`.
};

}  // namespace fedring::aggregator
