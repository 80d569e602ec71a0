// The MQTT topics of a job. A realm is always exactly one level, so a broker's ACL can bind it to a site.
#pragma once

#include <string>

#include "job/names.hpp"

namespace fedring::roles {

class Topics {
 public:
  explicit Topics(const std::string& job) : root_("fedring/" + job) {}

  [[nodiscard]] std::string events() const { return root_ + "/events"; }
  [[nodiscard]] std::string dashboard() const { return root_ + "/dashboard"; }
  [[nodiscard]] std::string beacon() const { return root_ + "/aggregator"; }
  /// From a trainer to the aggregator.
  [[nodiscard]] std::string presence(const job::TrainerId& id) const { return of_trainer("presence", id); }
  [[nodiscard]] std::string every_presence() const { return root_ + "/presence/#"; }
  /// From the aggregator to a trainer.
  [[nodiscard]] std::string inbox(const job::TrainerId& id) const { return of_trainer("inbox", id); }

 private:
  [[nodiscard]] std::string of_trainer(const char* kind, const job::TrainerId& id) const {
    return root_ + "/" + kind + "/" + job::flat_realm(id.realm) + "/" + std::to_string(id.index);
  }

  std::string root_;
};

}  // namespace fedring::roles
