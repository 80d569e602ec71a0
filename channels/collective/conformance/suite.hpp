// What every back end must do. The tests run it on the host and on a double of the GPU, and fedring-gpu-check
// on real ones. Each check throws RunError with what it found.
#pragma once

#include "channels/collective/conformance/ranks.hpp"

namespace fedring::channels::conformance {

/// Types, sizes, broadcasts, all-to-all, order, cancellation and a member's death.
void check_collective(Rank& rank);

/// The device's passes against the host's.
void check_passes(Rank& rank);

}  // namespace fedring::channels::conformance
