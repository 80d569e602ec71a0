#include "orchestrator/run/rendezvous.hpp"

#include <cstdlib>

#include "orchestrator/run/local_broker.hpp"

namespace fedring::orchestrator {

std::uint32_t Rendezvous::group_size(const std::optional<job::TrainerId>& id) const {
  const job::TrainerRole* role = id && !id->is_aggregator() ? job_.role_in(id->realm) : nullptr;
  return role != nullptr && role->process_group ? role->realms.at(id->realm) : 0;
}

std::vector<std::string> Rendezvous::group_of(const std::string& worker) const {
  const std::optional<job::TrainerId> id = job::TrainerId::parse(worker);
  if (group_size(id) == 0) return {worker};
  std::vector<std::string> ranks(group_size(id));
  for (std::uint32_t rank = 0; rank < ranks.size(); ++rank)
    ranks[rank] = job::TrainerId{id.value().realm, rank}.text();
  return ranks;
}

std::map<std::string, std::string> Rendezvous::environment_of(const std::string& worker) {
  const std::optional<job::TrainerId> id = job::TrainerId::parse(worker);
  if (group_size(id) == 0) return {};
  job::Address& address = addresses_[id.value().realm];
  if (id.value().index == 0) address = free_loopback_address();
  const std::string rank = std::to_string(id.value().index);
  const std::string size = std::to_string(group_size(id));
  std::map<std::string, std::string> environment{{"RANK", rank},
                                                 {"LOCAL_RANK", rank},
                                                 {"WORLD_SIZE", size},
                                                 {"LOCAL_WORLD_SIZE", size},
                                                 {"GROUP_RANK", "0"},
                                                 {"MASTER_ADDR", address.host},
                                                 {"MASTER_PORT", std::to_string(address.port)}};
  // Gloo would otherwise listen on the address that the host's name has.
  if (std::getenv("GLOO_SOCKET_IFNAME") == nullptr) environment["GLOO_SOCKET_IFNAME"] = "lo";
  return environment;
}

}  // namespace fedring::orchestrator
