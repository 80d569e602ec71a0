#include "orchestrator/flame/topology.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnostics/wording.hpp"

namespace fedring::orchestrator::flame {
namespace {

using job::Node;

constexpr std::size_t most_roles = 256;
constexpr std::size_t most_groups = 4096;

/// One worker's group on each of its channels.
using Association = std::map<std::string, std::string>;

struct FlameRole : Role {
  Node node;
  std::vector<Association> associations;
  std::optional<std::string> ring;
  // For each channel that is not yet in the tree, the role at its other end.
  std::map<std::string, std::string> links;
  std::set<std::string> serves;  // The channels on which its function tags say that it aggregates.
  std::string uplink;
  std::string parent;
  bool has_children = false;
};

class Reader {
 public:
  Reader(const Node& schema, const Node& data) {
    ignore_keys(schema, {"name", "description", "version"});
    for (const Node& role : schema["roles"].required("list the roles").items(1, most_roles))
      read_role(role.object());
    for (const Node& channel : schema["channels"].required("list the channels").items(1, 2 * most_roles))
      read_channel(channel.object());
    if (valid_) check_associations();
    if (valid_) build_tree(schema["roles"]);
    for (const Node& entry : data.items(1, most_roles)) read_datasets(entry.object());
    for (auto& [name, role] : roles_) {
      if (valid_ && role.trains && role.realms.empty())
        refuse(role.node, "dataSpec.json gives it no dataset");
      for (const Association& worker : role.associations) {
        if (valid_ && !role.trains && !role.parent.empty()) place_middle(role, worker);
      }
      topology_.roles.push_back({name, role.trains, role.realms});
    }
  }

  Topology take() { return std::move(topology_); }

 private:
  static void ignore_keys(const Node& object, std::initializer_list<const char*> keys) {
    for (const char* key : keys) std::ignore = object[key];
  }

  void refuse(const Node& node, const std::string& cause) {
    node.complain(cause);
    valid_ = false;
  }

  void read_role(const Node& node) {
    ignore_keys(node, {"description"});
    FlameRole role{{node["name"].required("name the role").text().value_or("")}, node};
    node["isDataConsumer"].read(role.trains);
    if (node["replica"].whole(0, job::most_trainers).value_or(1) != 1 && !role.trains)
      refuse(node["replica"], "fedring has one aggregator for a group, so it cannot express replicas");
    for (const Node& each : node["groupAssociation"].required("give its groups").items(1, most_groups)) {
      Association& association = role.associations.emplace_back();
      for (const Node& group : each.members(2 * most_roles))
        association[group.key()] = group.text().value_or("");
    }
    valid_ = valid_ && !role.associations.empty();
    if (!roles_.emplace(role.name, role).second) refuse(node["name"], "another role has this name");
  }

  FlameRole* role_at(const Node& node) {
    const auto found = roles_.find(node.text().value_or(""));
    if (found != roles_.end()) return &found->second;
    refuse(node, "schema.json has no such role");
    return nullptr;
  }

  // Flame's back ends and function tags say how its own programs move a model, which fedring decides itself.
  void read_channel(const Node& node) {
    ignore_keys(node, {"description", "groupBy", "funcTags", "backend", "brokerHost", "isUnidirectional"});
    const std::string name = node["name"].required("name the channel").text().value_or("");
    if (!channels_.insert(name).second) refuse(node["name"], "another channel has this name");
    std::vector<FlameRole*> pair;
    for (const Node& end : node["pair"].required("name its two roles").items(2, 2))
      pair.push_back(role_at(end));
    valid_ = valid_ && pair.size() == 2;
    if (!valid_) return;
    if (pair[0] == pair[1] && pair[0]->trains && !pair[0]->ring) {
      pair[0]->ring = name;
      topology_.channels.push_back({name, pair[0]->name, pair[0]->name});
    } else if (pair[0] == pair[1] || (pair[0]->trains && pair[1]->trains)) {
      refuse(node, "fedring's only channel between equals is one ring among a role's trainers");
    } else {
      pair[0]->links[name] = pair[1]->name;
      pair[1]->links[name] = pair[0]->name;
      const Node tags = node["funcTags"].object();
      for (FlameRole* role : pair) {
        for (const Node& tag : tags[role->name].items(0, most_roles)) {
          if (tag.text() == "aggregate") role->serves.insert(name);
        }
      }
    }
  }

  void check_associations() {
    for (const auto& [name, role] : roles_) {
      for (const Association& worker : role.associations) {
        for (const auto& [channel, group] : worker) {
          if (channel != role.ring && !role.links.contains(channel))
            refuse(role.node["groupAssociation"],
                   fmt::format("the role is on no channel {}", quote(channel)));
        }
        if (worker.size() < role.links.size() + (role.ring ? 1 : 0))
          refuse(role.node["groupAssociation"],
                 "in fedring, each of a role's workers is on all of the role's channels");
      }
    }
  }

  /// Whether the role has one channel left, and that channel is its uplink. If either end could be the root,
  /// the root is the role that aggregates on the channel, or else the role with fewer workers.
  [[nodiscard]] bool is_leaf(const FlameRole& role) const {
    if (role.links.size() != 1 || !(role.trains || role.has_children)) return false;
    const auto& [channel, name] = *role.links.begin();
    const FlameRole& other = roles_.at(name);
    if (role.trains || other.trains) return role.trains;
    if (role.serves.contains(channel) != other.serves.contains(channel))
      return other.serves.contains(channel);
    return other.links.size() > 1 || !other.has_children ||
           role.associations.size() > other.associations.size();
  }

  void build_tree(const Node& place) {
    for (;;) {
      FlameRole* next = nullptr;
      for (auto& [name, role] : roles_) {
        if (is_leaf(role) && (next == nullptr || role.trains)) next = &role;
      }
      if (next == nullptr) return find_root(place);
      std::tie(next->uplink, next->parent) = *next->links.begin();
      next->links.clear();
      FlameRole& parent = roles_.at(next->parent);
      parent.links.erase(next->uplink);
      parent.has_children = true;
      topology_.channels.push_back({next->uplink, next->name, next->parent});
    }
  }

  void find_root(const Node& place) {
    std::vector<FlameRole*> tops;
    for (auto& [name, role] : roles_) {
      if (!role.links.empty())
        return refuse(role.node,
                      "its channels and their funcTags do not lead up a tree to one aggregator; fedring has "
                      "no coordinator");
      if (role.parent.empty()) tops.push_back(&role);
    }
    if (tops.size() != 1 || (tops[0]->trains && !tops[0]->ring))
      return refuse(place, "they are not joined into one job");
    if (!tops[0]->trains) {
      topology_.root = tops[0]->name;
      if (tops[0]->associations.size() > 1)
        refuse(tops[0]->node["groupAssociation"],
               "these are several jobs side by side; fedring needs a job for each");
      return;
    }
    topology_.root = tops[0]->name == "aggregator" ? "root" : "aggregator";
    topology_.roles.push_back({topology_.root});
    topology_.channels.push_back(
        {tops[0]->ring == "uplink" ? "to-root" : "uplink", tops[0]->name, topology_.root});
  }

  /// The realm of the aggregator that this worker of the role commits to.
  std::string realm_above(const FlameRole& role, const Association& worker) {
    std::string realm;
    const Association* below = &worker;
    for (const FlameRole* each = &role; valid_ && !each->parent.empty(); each = &roles_.at(each->parent)) {
      const auto group_of = [&](const Association& one) {
        return one.contains(each->uplink) ? one.at(each->uplink) : "";
      };
      const FlameRole& parent = roles_.at(each->parent);
      const std::string group = group_of(*below);
      if (std::ranges::count(parent.associations, group, group_of) != 1) {
        refuse(each->node, fmt::format("its group {} on channel {} needs just one worker of role {}",
                                       quote(group), quote(each->uplink), quote(parent.name)));
        break;
      }
      below = &*std::ranges::find(parent.associations, group, group_of);
      if (!parent.parent.empty()) realm.insert(0, own_group(parent, *below) + (realm.empty() ? "" : "/"));
    }
    return realm;
  }

  /// An aggregator is named after the group that it serves.
  static std::string own_group(const FlameRole& role, const Association& worker) {
    const auto below =
        std::ranges::find_if(worker, [&](const auto& entry) { return entry.first != role.uplink; });
    return below == worker.end() ? "" : below->second;
  }

  static std::string nested(const std::string& outer, const std::string& group) {
    return outer.empty() ? group : outer + "/" + group;
  }

  void place_middle(FlameRole& role, const Association& worker) {
    const std::string above = realm_above(role, worker);
    const std::string realm = nested(above, own_group(role, worker));
    ++role.realms[realm];
    topology_.parents[job::TrainerId::aggregator_of(realm)] = above;
  }

  void read_datasets(const Node& entry) {
    FlameRole* role = role_at(entry["role"].required("name the role"));
    if (role != nullptr && !role->trains) refuse(entry["role"], "that role is no data consumer");
    for (const Node& group : entry["datasetGroups"].required("list the datasets").members(most_groups)) {
      const std::size_t datasets = group.items(0, job::most_in_a_realm).size();
      if (valid_ && role != nullptr) place_trainers(*role, group, static_cast<std::uint32_t>(datasets));
    }
  }

  void place_trainers(FlameRole& role, const Node& group, std::uint32_t count) {
    const auto has_group = [&](const Association& each) {
      return std::ranges::any_of(each, [&](const auto& entry) { return entry.second == group.key(); });
    };
    if (std::ranges::count_if(role.associations, has_group) != 1)
      return refuse(group,
                    fmt::format("it is to be in just one groupAssociation of role {}", quote(role.name)));
    const Association& worker = *std::ranges::find_if(role.associations, has_group);
    const std::string name = role.ring && worker.contains(*role.ring) ? worker.at(*role.ring) : group.key();
    const std::string above = realm_above(role, worker);
    const std::string realm = above == name || above.ends_with("/" + name) ? above : nested(above, name);
    if (rings_.try_emplace({role.name, name}, above).first->second != above)
      return refuse(group, "its ring spans several aggregators, and a ring of fedring's commits to one");
    role.realms[realm] += count;
    topology_.parents[{realm}] = above;
  }

  std::map<std::string, FlameRole> roles_;
  std::map<std::pair<std::string, std::string>, std::string> rings_;  // By role and group, the realm above.
  std::set<std::string> channels_;
  Topology topology_;
  bool valid_ = true;
};

}  // namespace

Topology read_topology(const Node& schema, const Node& data) { return Reader(schema, data).take(); }

}  // namespace fedring::orchestrator::flame
