// The MQTT topics of a job. A realm is always exactly one level, so a broker's ACL can bind it to a site.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "job/names.hpp"

namespace fedring::roles {

class Topics {
 public:
  /// The two levels that name a trainer or a middle aggregator, or that match several.
  struct Party {
    Party(const job::TrainerId& id) : Party(id.realm, id.text().substr(id.realm.size() + 1)) {}
    explicit Party(const std::string& realm = "+", const std::string& index = "+")
        : levels(job::flat_realm(realm) + "/" + index) {}

    std::string levels;
  };

  /// With "+", the topics match those of every job.
  explicit Topics(const std::string& job) : root_("fedring/" + job) {}

  /// The name of the job that a topic is under.
  static std::string job_of(const std::string& topic) {
    const std::size_t first = topic.find('/') + 1;
    return topic.substr(first, topic.find('/', first) - first);
  }

  [[nodiscard]] std::string all() const { return root_ + "/#"; }
  // Without a `site`, these three topics are the hub's. A site's topic has only what that site may read.
  [[nodiscard]] std::string events(const std::string& site = {}) const { return report("events", site); }
  [[nodiscard]] std::string dashboard(const std::string& site = {}) const {
    return report("dashboard", site);
  }
  [[nodiscard]] std::string history(const std::string& site = {}) const { return report("history", site); }
  [[nodiscard]] std::string ending() const { return root_ + "/ending"; }
  /// From an operator to the root.
  [[nodiscard]] std::string stop() const { return root_ + "/stop"; }
  /// From a site to the root. No realm's name begins with a dot, so this is no tunnel's topic.
  [[nodiscard]] std::string requests(const Party& party) const { return up(party, ".requests"); }
  /// An agent's heartbeats, which are under its federation's name. The realm may be "+".
  [[nodiscard]] std::string site(const std::string& realm) const {
    return root_ + "/sites/" + job::flat_realm(realm);
  }
  /// The root's topic, or with a `realm`, the topic of that realm's middle aggregator.
  [[nodiscard]] std::string aggregator_heartbeat(const std::string& realm = {}) const {
    return root_ + "/aggregator" + (realm.empty() ? "" : "/" + job::flat_realm(realm));
  }
  /// From a middle aggregator to the root. The realm may be "+".
  [[nodiscard]] std::string reports(const std::string& realm) const {
    return root_ + "/reports/" + job::flat_realm(realm);
  }
  /// From a trainer to the aggregator.
  [[nodiscard]] std::string trainer_heartbeat(const Party& party) const {
    return root_ + "/presence/" + party.levels;
  }
  /// From the aggregator to a trainer.
  [[nodiscard]] std::string inbox(const Party& party) const { return root_ + "/inbox/" + party.levels; }
  /// All topics that a trainer hears, if `above` is the realm of its aggregator. Every trainer hears the
  /// root, which says when the job is over.
  [[nodiscard]] std::vector<std::string> notices(const Party& party, const std::string& above) const {
    std::vector topics{inbox(party), aggregator_heartbeat(), ending()};
    if (!above.empty()) topics.push_back(aggregator_heartbeat(above));
    return topics;
  }

  /// For tensors to the middle aggregator of `realm`, or if that is empty, to `shard` of the root. The realm
  /// may be "+".
  [[nodiscard]] std::string up(const Party& party, const std::string& realm, std::size_t shard = 0) const {
    return root_ + "/up/" + party.levels + "/" +
           (realm.empty() ? std::to_string(shard) : job::flat_realm(realm));
  }
  [[nodiscard]] std::string down(const Party& party) const { return root_ + "/down/" + party.levels; }
  /// The trainer whose `up` topic this is.
  [[nodiscard]] std::optional<job::TrainerId> sender_on(const std::string& topic) const {
    std::string id = topic.substr(0, topic.rfind('/')).substr((root_ + "/up/").size());
    std::ranges::replace(id, ':', '/');
    const std::optional<job::TrainerId> found = job::TrainerId::parse(id);
    // A site may write any index, and an index with a colon would name a realm below the site's own.
    return found && topic.starts_with(root_ + "/up/" + Party(*found).levels + "/") ? found : std::nullopt;
  }
  /// The trainer whose `requests` topic this is.
  [[nodiscard]] std::optional<job::TrainerId> requester_on(const std::string& topic) const {
    return topic.starts_with(root_ + "/up/") ? sender_on(topic) : std::nullopt;
  }

 private:
  [[nodiscard]] std::string report(const std::string& name, const std::string& site) const {
    return site.empty() ? root_ + "/" + name : inbox(Party(site, name));
  }

  std::string root_;
};

}  // namespace fedring::roles
