// Which shard a process is, in which life of the aggregator.
#pragma once

#include "job/tier.hpp"
#include "roles/basics.hpp"

namespace fedring::aggregator {

struct Post {
  job::Tier tier;
  std::size_t shard = 0;
  roles::Incarnation lead;
  std::filesystem::path out;
};

}  // namespace fedring::aggregator
