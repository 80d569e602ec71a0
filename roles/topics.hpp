// The MQTT topics of a job. A realm is always exactly one level, so a broker's ACL can bind it to a site.
#pragma once

#include <string>
#include <vector>

#include "job/names.hpp"

namespace fedring::roles {

class Topics {
 public:
  explicit Topics(const std::string& job) : root_("fedring/" + job) {}

  [[nodiscard]] std::string events() const { return root_ + "/events"; }
  [[nodiscard]] std::string dashboard() const { return root_ + "/dashboard"; }
  /// The root's, or that of the realm's middle aggregator.
  [[nodiscard]] std::string beacon(const std::string& realm = {}) const {
    return root_ + "/aggregator" + (realm.empty() ? "" : "/" + job::flat_realm(realm));
  }
  /// From a middle aggregator to the root. The realm may be "+".
  [[nodiscard]] std::string reports(const std::string& realm) const {
    return root_ + "/reports/" + job::flat_realm(realm);
  }
  /// From a trainer to the aggregator.
  [[nodiscard]] std::string presence(const job::TrainerId& id) const { return of_trainer("presence", id); }
  [[nodiscard]] std::string every_presence() const { return root_ + "/presence/#"; }
  [[nodiscard]] std::string presence_in(const std::string& realm) const {
    return root_ + "/presence/" + job::flat_realm(realm) + "/+";
  }
  /// From the aggregator to a trainer.
  [[nodiscard]] std::string inbox(const job::TrainerId& id) const { return of_trainer("inbox", id); }
  /// All that a trainer hears, if that is the realm of its aggregator. The root says when the job is over.
  [[nodiscard]] std::vector<std::string> notices(const job::TrainerId& id, const std::string& above) const {
    return above.empty() ? std::vector{inbox(id), beacon()} : std::vector{inbox(id), beacon(), beacon(above)};
  }

 private:
  [[nodiscard]] std::string of_trainer(const char* kind, const job::TrainerId& id) const {
    return root_ + "/" + kind + "/" + job::flat_realm(id.realm) + id.text().substr(id.realm.size());
  }

  std::string root_;
};

}  // namespace fedring::roles
