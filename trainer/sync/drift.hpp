// Takes the fingerprints, or hashes of the parameters, by which the members of a ring that syncs
// gradients see whether their parameters have drifted apart. A member that runs out of data can show only its
// last parameters. So the other members take a fingerprint at the first step that it is missing from. It runs
// on the user's thread.
#pragma once

#include "roles/trainer/io.hpp"
#include "trainer/model/model_port.hpp"

namespace fedring::trainer {

class DriftCheck {
 public:
  DriftCheck(ModelPort& port, const tensor::Layout& live)
      : port_(port), parameters_(update::Fragment::of_kind(live, Kind::parameter)) {}

  void begin_round();
  /// The program adds a batch to the gradient of the last step, so its optimiser has not applied that step.
  void note_accumulation() { accumulates_ = continues_ = true; }
  /// Call it before the program applies a step in which that many members took part.
  void note_step(std::uint64_t members);
  std::vector<roles::Fingerprint> finish();

  [[nodiscard]] std::uint64_t steps() const { return steps_; }

 private:
  ModelPort& port_;
  update::Fragment parameters_;
  std::uint64_t steps_ = 0;
  std::uint64_t members_ = 0;
  std::vector<roles::Fingerprint> fingerprints_;
  // A program that accumulates may apply its last step while the other members go on adding to that step.
  // They then have the parameters that this member had before the step, so that fingerprint is kept too.
  bool accumulates_ = false;
  bool continues_ = false;
  std::optional<std::uint64_t> before_last_step_;
};

}  // namespace fedring::trainer
