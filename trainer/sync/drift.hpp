// Takes the fingerprints, or hashes of the parameters' delta, by which the members of a ring that syncs
// gradients see whether their parameters have drifted apart. A member that runs out of data can show only its
// last parameters. So the other members take a fingerprint at the first step that it is missing from. It runs
// on the user's thread.
#pragma once

#include "roles/trainer/io.hpp"
#include "trainer/model/packer.hpp"

namespace fedring::trainer {

class DriftCheck {
 public:
  explicit DriftCheck(Packer& packer) : packer_(packer) {}

  /// `start` is the live part of the round's model.
  void begin_round(tensor::Buffer start);
  /// The program adds a batch to the gradient of the last step, so its optimiser has not applied that step.
  void note_accumulation() { accumulates_ = continues_ = true; }
  /// Call it before the program applies a step in which that many members took part.
  void note_step(std::uint64_t members);
  /// `hash` is the fingerprint of the parameters at the end of the round.
  std::vector<roles::Fingerprint> finish(std::uint64_t hash);

  [[nodiscard]] std::uint64_t steps() const { return steps_; }

 private:
  Packer& packer_;
  tensor::Buffer start_;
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
