// Turns the roles, channels and groups of a Flame job into roles, channels and nested realms.
#pragma once

#include <map>

#include "job/parse/node.hpp"

namespace fedring::orchestrator::flame {

struct Role {
  std::string name;
  bool trains = false;
  std::map<std::string, std::uint32_t> realms;  ///< None for the root.
};

struct Channel {
  std::string name;
  std::string lower;
  std::string upper;  ///< The same, for a ring.
};

struct Topology {
  std::vector<Role> roles;
  std::vector<Channel> channels;
  std::string root;
  /// For a worker in each realm, the realm of the aggregator that Flame has it commit to.
  std::map<job::TrainerId, std::string> parents;
};

/// From the roots of schema.json and dataSpec.json. It complains of what does not fit, and the result then
/// means nothing.
Topology read_topology(const job::Node& schema, const job::Node& data);

}  // namespace fedring::orchestrator::flame
