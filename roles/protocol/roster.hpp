// Who is in a job, and whom it waits for. The members' names are JSON keys of the dashboard.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "roles/protocol/basics.hpp"

namespace fedring::roles {

struct Roster {
  struct Realm {
    std::vector<TrainerId> trainers;
    std::vector<TrainerId> committers;
    std::vector<TrainerId> pending;

    bool operator==(const Realm&) const = default;
  };

  std::map<std::string, Realm> realms;
  std::vector<std::string> waiting_for;

  bool operator==(const Roster&) const = default;
};

}  // namespace fedring::roles
