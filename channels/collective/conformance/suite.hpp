// The checks that every back end must pass. The tests run them on the host and on a double of the GPU, and
// fedring-gpu-check runs them on real GPUs. Each check throws RunError with what it found.
#pragma once

#include "channels/collective/conformance/ranks.hpp"

namespace fedring::channels::conformance {

/// Types, sizes, broadcasts, all-to-all, order, cancellation and a member's death.
void check_collective(TrialMember& member);

/// Compares the results of the device's passes with the host's.
void check_passes(TrialMember& member);

}  // namespace fedring::channels::conformance
