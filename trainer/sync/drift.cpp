#include "trainer/sync/drift.hpp"

#include <utility>

namespace fedring::trainer {

void DriftCheck::begin_round() {
  steps_ = members_ = 0;
  fingerprints_.clear();
  continues_ = false;
  before_last_step_.reset();
}

void DriftCheck::note_step(std::uint64_t members) {
  const bool member_left = members < std::exchange(members_, members);
  if (steps_ == 0 || member_left || (accumulates_ && !continues_)) {
    before_last_step_ = port_.fingerprint(parameters_);
  } else if (!continues_) {
    before_last_step_.reset();
  }
  if (member_left) fingerprints_.push_back({steps_, before_last_step_.value()});
  continues_ = false;
  ++steps_;
}

std::vector<roles::Fingerprint> DriftCheck::finish() {
  fingerprints_.push_back({steps_, port_.fingerprint(parameters_)});
  if (before_last_step_) fingerprints_.push_back({steps_, *before_last_step_, false});
  return std::exchange(fingerprints_, {});
}

}  // namespace fedring::trainer
