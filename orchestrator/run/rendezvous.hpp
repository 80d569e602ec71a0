// Gives the ranks of each realm's process group the variables that torchrun would, so that they find each
// other.
#pragma once

#include <map>

#include "job/job.hpp"

namespace fedring::orchestrator {

class Rendezvous {
 public:
  /// `job` must outlive this object.
  explicit Rendezvous(const job::Job& job) : job_(job) {}

  /// The ids of the workers that stand or fall with this one, which is among them.
  [[nodiscard]] std::vector<std::string> group_of(const std::string& worker) const;
  /// Empty unless the worker is a rank. Rank 0 must be asked for first, and gets a new port each time.
  std::map<std::string, std::string> environment_of(const std::string& worker);

 private:
  /// 0 unless the worker is a rank.
  [[nodiscard]] std::uint32_t group_size(const std::optional<job::TrainerId>& id) const;

  const job::Job& job_;
  std::map<std::string, job::Address> addresses_;  // By realm.
};

}  // namespace fedring::orchestrator
