#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnostics/wording.hpp"
#include "job/parse_sections.hpp"

namespace fedring::job {
namespace {

constexpr std::size_t most_roles = 256;
constexpr std::size_t most_channels = 2 * most_roles;
constexpr std::size_t most_realms = 4096;
constexpr std::size_t most_command_words = 1024;

class TopologyParser {
 public:
  TopologyParser(const Node& root, Job& job)
      : roles_(root["roles"].required("declare an aggregator and a trainer")),
        channels_(root["channels"].required("declare a channel between the trainer and the aggregator")),
        job_(job) {}

  void parse() {
    for (const Node& role : roles_.members(most_roles)) parse_role(role);
    const std::vector<Node> channels = channels_.members(most_channels);
    for (const Node& channel : channels) parse_channel(channel);
    const AggregatorRole& aggregator = job_.aggregator;
    parse_uplinks(uplinks_, !aggregator.deadline && aggregator.target.value_or(committers()) >= committers(),
                  job_);
    if (job_.steps) check_steps();
    // Judging the whole makes sense only if the parts were understood.
    if (role_names_.empty() || !roles_understood_) return;
    check_roles();
    if (!channels.empty() && channels_understood_) check_uplinks();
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
      parse_aggregator(role);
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

    const Node command = node["command"];
    if (command.is(Value::Kind::text)) {
      command.complain(R"(write the program and its arguments as a list, as in ["python", "train.py"])");
    } else {
      for (const Node& word : command.items(1, most_command_words)) {
        const auto text = word.text();
        if (role.command.empty() && text == "") word.complain("the program's name is empty");
        role.command.push_back(text.value_or(""));
      }
    }
    if (command && role.command.empty()) role.command.emplace_back();  // Wrong, but not the built-in trainer.
    job_.trainers.push_back(std::move(role));
  }

  void parse_aggregator(const Node& node) {
    AggregatorRole& role = job_.aggregator;
    if (!role.name.empty()) {
      node.complain(fmt::format("a job has one aggregator, and {} is one already", quote(role.name)));
      roles_understood_ = false;
      return node.ignore_keys();
    }
    role.name = node.key();
    node["join_wait_s"].read_seconds(role.join_wait, {0, longest_wait_s});
    aggregator_ = node;
    node["quorum"].read(role.quorum, 1, most_trainers);
    role.target = node["target"].whole(1, most_trainers);
    if (role.target && *role.target < role.quorum) {
      node["target"].complain(
          fmt::format("no round can close with fewer commits than the quorum of {}", role.quorum));
    }
    if (node["deadline_s"]) node["deadline_s"].read_seconds(role.deadline.emplace(), {0.01, longest_wait_s});
    node["shards"].read(role.shards, 1, most_shards);
    std::ignore = node["mode"].choice({"sync"});
    role.optimizer = parse_optimizer<ServerOptimizer>(node["optimizer"].object());
    if (const Node select = node["select"].object()) role.select = parse_selector(select);
  }

  static Selector parse_selector(const Node& node) {
    Selector selector{node["count"].whole(1, most_trainers)};
    node["fraction"].read(selector.fraction, {0, 1, Range::End::excluded});
    if (static_cast<bool>(node["count"]) == static_cast<bool>(node["fraction"]))
      node.complain(R"(give either a "count" or a "fraction" of the committers)");
    return selector;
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

  bool connect(const Node& channel, std::string one, std::string other) {
    if (one == job_.aggregator.name) std::swap(one, other);
    const auto role = std::ranges::find(job_.trainers, one, &TrainerRole::name);
    if (role != job_.trainers.end() && other == one) {
      if (role->ring) channel.complain(fmt::format("role {} has a ring already", quote(role->name)));
      parse_ring(channel, *role);
      rings_.emplace(role->name, channel);
    } else if (role != job_.trainers.end() && other == job_.aggregator.name) {
      if (!uplinked_.insert(role->name).second)
        channel.complain(fmt::format("role {} has an uplink already", quote(role->name)));
      uplinks_.push_back(channel);
    } else {
      if (roles_understood_) {
        channel["pair"].complain(
            "a channel joins a trainer role to itself (a ring) or to the aggregator (an uplink)");
      }
      return false;
    }
    return true;
  }

  [[nodiscard]] std::size_t committers() const {
    std::size_t total = 0;
    for (const TrainerRole& role : job_.trainers) {
      for (const auto& [realm, count] : role.realms) total += role.ring ? std::min(count, 1U) : count;
    }
    return total;
  }

  // With one step in a round, the two kinds of ring are the same: it reduces once, and its committer pushes.
  void check_steps() const {
    for (TrainerRole& role : job_.trainers) {
      if (role.ring == Sync::gradients && role.ring_settings.compressed) {
        rings_.at(role.name)["compression"].complain(
            "it has no effect while the uplink syncs gradients; remove it");
      }
      if (role.ring) role.ring = Sync::weights;
    }
    if (aggregator_ && (*aggregator_)["select"])
      (*aggregator_)["select"].complain(
          "every worker is in every step while the uplink syncs gradients; for backup workers, set target");
    if (aggregator_ && (*aggregator_)["optimizer"]) {
      (*aggregator_)["optimizer"].complain(
          "it has no effect while the uplink syncs gradients, as the aggregator applies training.optimizer; "
          "remove it");
    }
  }

  void check_roles() const {
    if (job_.aggregator.name.empty()) roles_.complain(R"(no role is an aggregator; add "aggregator": {})");
    if (job_.trainers.empty()) return roles_.complain("no role is a trainer");
    std::size_t trainers = 0;
    for (const TrainerRole& role : job_.trainers) {
      for (const auto& [realm, count] : role.realms) trainers += count;
    }
    if (trainers == 0 || trainers > most_trainers) {
      roles_.complain(
          fmt::format("the realms expect {} trainers; a job has 1 to {}", trainers, most_trainers));
      return;
    }
    if (aggregator_) check_counts(*aggregator_);
  }

  void check_counts(const Node& node) const {
    const AggregatorRole& role = job_.aggregator;
    const std::size_t selected = role.select ? role.select->of(committers()) : committers();
    for (const auto& [key, commits] : {std::pair<const char*, std::size_t>("quorum", role.quorum),
                                       {"target", role.target.value_or(1)},
                                       {"select", selected}}) {
      if (commits > committers()) {
        node[key].complain(fmt::format("no round can have {} commits, as the job has {}", commits,
                                       counted(committers(), "committer")));
      } else if (commits > selected) {
        node[key].complain(fmt::format("no round can have {} commits, as select takes {}", commits,
                                       counted(selected, "committer")));
      }
    }
  }

  void check_uplinks() const {
    for (const TrainerRole& role : job_.trainers) {
      if (job_.aggregator.name.empty() || uplinked_.contains(role.name)) continue;
      channels_.complain(
          fmt::format(R"(role {0} cannot reach the aggregator; add a channel with "pair": [{0}, {1}])",
                      quote(role.name), quote(job_.aggregator.name)));
    }
  }

  Node roles_;
  Node channels_;
  std::optional<Node> aggregator_;
  std::map<std::string, Node> rings_;
  std::vector<Node> uplinks_;
  Job& job_;
  std::vector<std::string> role_names_;
  std::set<std::string> uplinked_;
  bool roles_understood_ = true;
  bool channels_understood_ = true;
};

}  // namespace

void parse_topology(const Node& root, Job& job) { TopologyParser(root, job).parse(); }

}  // namespace fedring::job
