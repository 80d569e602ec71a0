#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

constexpr std::size_t most_channels = 2 * most_roles;

class TopologyParser {
 public:
  TopologyParser(const Node& root, Job& job)
      : roles_(root["roles"].required("declare an aggregator and a trainer")),
        channels_(root["channels"].required("declare a channel between the trainer and the aggregator")),
        privacy_(root["privacy"].object()),
        job_(job) {}

  void parse() {
    for (const Node& role : roles_.members(most_roles)) parse_role(role);
    const std::vector<Node> channels = channels_.members(most_channels);
    for (const Node& channel : channels) parse_channel(channel);
    for (TrainerRole& role : job_.trainers) {
      if (role.process_group && !role.ring) role.ring = Sync::weights;  // The ranks commit as one.
    }
    const AggregatorRole& root = job_.aggregator;
    const std::size_t committers = Tier(job_).committers();
    parse_uplinks(uplink_nodes_, !root.deadline && root.target.value_or(committers) >= committers, job_);
    if (job_.steps) reduce_once();
    check_process_groups();
    root.name.empty() || !roles_understood_ ? privacy_.ignore_keys()
                                            : parse_privacy(privacy_, aggregators_.at(root.name), job_);
    // The topology as a whole is checked only if its parts were understood.
    if (role_names_.empty() || !roles_understood_) return;
    check_roles();
    if (!channels.empty() && channels_understood_ && !root.name.empty()) check_uplinks();
  }

 private:
  void parse_role(const Node& member) {
    const std::string& name = member.key();
    role_names_.push_back(name);
    if (const auto fault = fault_in_name(name)) member.complain(*fault);
    const Node role = member.object();
    std::optional<std::string> kind = name;
    if (role["kind"] || (name != "trainer" && name != "aggregator")) {
      kind = role["kind"]
                 .required(R"(say whether it is a "trainer" or an "aggregator")")
                 .choice({"trainer", "aggregator"});
    }
    if (role && kind == "trainer") {
      parse_trainer(role);
    } else if (role && kind == "aggregator") {
      add_aggregator(role);
    } else {
      role.ignore_keys();
      roles_understood_ = false;
    }
  }

  void parse_trainer(const Node& node) {
    TrainerRole role{.name = node.key()};
    const Node realms = node["realms"].required(R"(say how many trainers each realm has, as in {"eu": 2})");
    for (const Node& realm : realms.members(most_realms)) {
      if (const auto fault = fault_in_realm(realm.key())) realm.complain(*fault);
      if (const TrainerRole* other = job_.role_in(realm.key())) {
        realm.complain(fmt::format("role {} has this realm too; a realm has one role", quote(other->name)));
      }
      role.realms[realm.key()] = 1;
      realm.read(role.realms[realm.key()], 0, most_in_a_realm);
    }
    if (role.realms.empty()) roles_understood_ = false;

    role.command = node["command"].command();
    const Node program = node["program"];
    if (program) role.program = program.name().value_or("?");
    if (program && node["command"]) program.complain("it stands in place of the command; remove one of them");
    if (!job_.trainers.empty() && job_.has_programs() == role.program.empty())
      node.complain("either all trainer roles name a program, or none does");
    const Node process_group = node["process_group"];
    process_group.read(role.process_group);
    if (role.process_group) process_groups_.emplace(role.name, process_group);
    job_.trainers.push_back(std::move(role));
  }

  void add_aggregator(const Node& node) {
    if (!node["realms"] && !job_.aggregator.name.empty()) {
      node.complain(
          fmt::format(R"(a job has one root aggregator, and {} is it; give a middle one its "realms")",
                      quote(job_.aggregator.name)));
      roles_understood_ = false;
      return node.ignore_keys();
    }
    AggregatorRole role = parse_aggregator(node);
    aggregators_.emplace(role.name, node);
    if (!node["realms"]) {
      job_.aggregator = std::move(role);
      return;
    }
    for (const std::string& realm : role.realms) {
      if (const auto other = Tier::of(job_, realm))
        node["realms"].complain(
            fmt::format("{} has an aggregator already, of role {}", quote(realm), quote(other->role().name)));
    }
    if (role.realms.empty()) roles_understood_ = false;
    job_.middles.push_back(std::move(role));
  }

  void parse_channel(const Node& member) {
    if (const auto fault = fault_in_name(member.key())) member.complain(*fault);
    const Node channel = member.object();
    std::vector<std::string> pair;
    for (const Node& end : channel["pair"].required("name the two roles that it joins").items(2, 2)) {
      const auto name = end.text();
      if (!name || role_names_.empty()) continue;
      if (std::ranges::count(role_names_, *name) > 0) {
        pair.push_back(*name);
      } else {
        end.complain(fmt::format("no role is named {}; {}", quote(*name), suggestion(*name, role_names_)));
      }
    }
    if (pair.size() == 2 && connect(channel, pair[0], pair[1])) return;
    channel.ignore_keys();
    channels_understood_ = false;
  }

  bool connect(const Node& channel, const std::string& one, const std::string& other) {
    const auto role = std::ranges::find(job_.trainers, one, &TrainerRole::name);
    if (role != job_.trainers.end() && other == one) {
      if (role->ring) channel.complain(fmt::format("role {} has a ring already", quote(role->name)));
      parse_ring(channel, *role);
      rings_.emplace(role->name, channel);
    } else if ((aggregators_.contains(one) || aggregators_.contains(other)) &&
               (one != other || one != job_.aggregator.name)) {
      if (!uplinks_.emplace(std::minmax(one, other), channel).second)
        channel.complain(fmt::format("role {} has an uplink already, with {}", quote(one), quote(other)));
      uplink_nodes_.push_back(channel);
      if (channel["backend"].choice({"tcp", "mqtt"}) == "mqtt")
        job_.brokered.emplace(std::minmax(one, other));
    } else {
      if (roles_understood_) {
        channel["pair"].complain(
            "a channel joins a trainer role to itself (a ring), or a role to its aggregator (an uplink)");
      }
      return false;
    }
    return true;
  }

  // With one step in a round, the two kinds of ring are the same: the ring reduces once, and its committer
  // pushes the result.
  void reduce_once() const {
    for (TrainerRole& role : job_.trainers) {
      if (role.ring == Sync::gradients && role.ring_settings.compressed) {
        rings_.at(role.name)["compression"].complain(
            "it has no effect while the uplink syncs gradients; remove it");
      }
      if (role.ring) role.ring = Sync::weights;
    }
  }

  void check_process_groups() const {
    for (const TrainerRole& role : job_.trainers) {
      if (!role.process_group) continue;
      const Node& node = process_groups_.at(role.name);
      if (role.is_built_in())
        node.complain("the built-in trainer has no process group; give the role a command");
      if (job_.steps) node.complain(R"(a process group needs an uplink whose sync is "weights")");
    }
  }

  void check_roles() const {
    AggregatorRole& root = job_.aggregator;
    if (root.name.empty()) {
      roles_.complain(fmt::format(R"(no role is {} aggregator; add "aggregator": {{}})",
                                  job_.middles.empty() ? "an" : "the root"));
    }
    if (job_.trainers.empty()) return roles_.complain("no role is a trainer");
    std::size_t trainers = 0;
    for (const TrainerRole& role : job_.trainers) {
      for (const auto& [realm, count] : role.realms) trainers += count;
    }
    if (trainers == 0 || trainers > most_trainers)
      return roles_.complain(
          fmt::format("the realms expect {} trainers; a job has 1 to {}", trainers, most_trainers));
    if (root.name.empty()) return;
    const Node& node = aggregators_.at(root.name);
    check_aggregator(node, Tier(job_));
    if (root.asynchronous && !node["max_staleness"]) root.max_staleness = usual_staleness(Tier(job_));
    for (const Tier& tier : Tier::middles(job_)) check_aggregator(aggregators_.at(tier.role().name), tier);
  }

  // The realms decide who commits to whom, and the channels must say the same.
  void check_uplinks() const {
    std::set<Pair> needed;
    const auto need = [&](const std::string& role, const TrainerId& id) {
      const std::string parent = Tier::above(job_, id).role().name;
      if (!needed.insert(std::minmax(role, parent)).second || uplinks_.contains(std::minmax(role, parent)))
        return;
      channels_.complain(
          fmt::format(R"(role {0} cannot reach the aggregator of {2}; add a channel with "pair": [{0}, {1}])",
                      quote(role), quote(parent), quote(id.realm)));
    };
    for (const std::string& realm : job_.realms()) need(job_.role_in(realm)->name, {realm});
    for (const Tier& tier : Tier::middles(job_)) need(tier.role().name, tier.id());
    for (const auto& [pair, channel] : uplinks_) {
      if (needed.contains(pair) || job_.trainers.empty()) continue;
      channel.complain("it has no effect, as by their realms neither role commits to the other; remove it");
    }
  }

  using Pair = std::pair<std::string, std::string>;  // Of roles, in order of name.

  Node roles_;
  Node channels_;
  Node privacy_;
  std::map<std::string, Node> aggregators_;
  std::map<std::string, Node> rings_;
  std::map<std::string, Node> process_groups_;
  std::map<Pair, Node> uplinks_;
  std::vector<Node> uplink_nodes_;  // In the order of the file.
  Job& job_;
  std::vector<std::string> role_names_;
  bool roles_understood_ = true;
  bool channels_understood_ = true;
};

}  // namespace

void parse_topology(const Node& root, Job& job) { TopologyParser(root, job).parse(); }

}  // namespace fedring::job
