// The disk of a trainer or a middle aggregator, which outlasts its processes. roles/trainer/retention.hpp
// decides which files are kept.
#pragma once

#include <map>

#include "orchestrator/simulation/world/world.hpp"
#include "roles/trainer/retention.hpp"
#include "roles/trainer/site_state.hpp"

namespace fedring::simulation {

class SimulatedDisk {
 public:
  /// Throws Violation if the state that the round needs was saved and has been removed.
  [[nodiscard]] roles::trainer::Restored read(const roles::trainer::Restore& restore);
  void retain(const roles::trainer::Retain& retain);
  /// Stands for error feedback: the encoded update includes the last residual, and leaves the next, which is
  /// saved.
  roles::trainer::Encoded encode(const roles::trainer::Encode& encode);
  /// Saves the state after the round of `base_version`, unless the job has gone back to an earlier round.
  void save(const roles::BaseVersion& base_version, const roles::trainer::OptimizerState& state);
  /// The rounds after this checkpoint no longer count, so nothing needs their states.
  void note_resume(roles::Round checkpoint);

 private:
  roles::BaseVersion base_version_;
  std::map<roles::Round, roles::trainer::OptimizerState> states_;
  std::map<roles::Round, roles::trainer::Residual> residuals_;
  roles::trainer::SavedRounds trained_;  // The rounds that count and whose states were saved.
};

}  // namespace fedring::simulation
