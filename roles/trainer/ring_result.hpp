// What follows from the members' states when a round ends: each member's weight in the ring's delta, and the
// ring's summary. Every member works these out from the same states, so all members agree.
//
// A ring that syncs weights *reduces* its members' deltas. A ring that syncs gradients has moved its
// parameters in step, so it *adopts* the parameters of one member that made every step.
#pragma once

#include "roles/trainer/stepper.hpp"

namespace fedring::roles::trainer {

/// One member's part in the allreduce that makes the ring's delta.
struct Contribution {
  double weight = 0;  ///< For parameters.
  double buffer_weight = 0;
  bool gives_arrays = false;  ///< The ring takes its integer arrays from this member.
};

/// `members` are by rank in `view`, in all of these functions.
Summary summary_of_reduction(const View& view, std::span<const MemberState> members);
/// Empty if no member has samples, in which case there is no allreduce.
std::optional<Contribution> contribution_to_reduction(const View& view, std::span<const MemberState> members,
                                                      Rank own);

/// `source` is the member whose parameters are adopted.
Summary summary_of_adoption(const View& view, std::span<const MemberState> members, Rank source);
/// Empty if no step had samples, in which case there is no allreduce.
std::optional<Contribution> contribution_to_adoption(const View& view, std::span<const MemberState> members,
                                                     Rank source, Rank own);

}  // namespace fedring::roles::trainer
