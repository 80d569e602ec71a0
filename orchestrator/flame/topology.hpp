// Turns the roles, channels and groups of a Flame job into fedring's roles, channels and nested realms.
//
// Flame's channels have no direction. The tree is found by removing leaves, trainers first: a leaf's only
// remaining channel is its uplink, and the role that is left at the end is the root.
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
  std::string upper;  ///< Equal to `lower` for a ring.
};

struct Topology {
  std::vector<Role> roles;
  std::vector<Channel> channels;
  std::string root;
  /// For a worker in each realm, the realm of the aggregator that Flame has it commit to.
  std::map<job::TrainerId, std::string> parents;
};

/// Reads the roots of schema.json and dataSpec.json. Errors are recorded in their documents, and the result
/// is meaningless if there are any.
Topology read_topology(const job::Node& schema, const job::Node& data);

}  // namespace fedring::orchestrator::flame
