// What follows from the members' states when a round ends: each member's weight in the ring's delta, and the
// ring's summary. Every member works these out from the same states, so all members agree.
//
// A ring that syncs weights *reduces* its members' deltas. A ring that syncs gradients has moved its
// parameters in step, so it *adopts* the parameters of one member that made every step.
//
// The members of a sharded site each have a part of one delta, so that delta counts only if all parts do.
#pragma once

#include "roles/trainer/stepper.hpp"

namespace fedring::roles::trainer {

/// One member's part in the allreduce that makes the ring's delta.
struct Contribution {
  double weight = 0;  ///< For parameters.
  double buffer_weight = 0;
  bool gives_arrays = false;  ///< The ring takes its integer arrays from this member.
  ReduceUpdates::Scope scope = ReduceUpdates::Scope::all;
};

/// `members` are by rank in `view`, in all of these functions.
Summary summary_of_reduction(const View& view, std::span<const MemberState> members);
/// Empty if no member has samples, in which case there is no allreduce.
std::optional<Contribution> contribution_to_reduction(const View& view, std::span<const MemberState> members,
                                                      Rank own);

/// For a sharded site in which `source` has the result: the part of a member that is to get that result.
/// Empty if the result has no samples, or if any member has lost its shard of the result.
std::optional<Contribution> contribution_to_sharing(std::span<const MemberState> members, Rank source,
                                                    Rank own);

/// `source` is the member whose parameters are adopted.
Summary summary_of_adoption(const View& view, std::span<const MemberState> members, Rank source);
/// Empty if no step had samples, in which case there is no allreduce.
std::optional<Contribution> contribution_to_adoption(const View& view, std::span<const MemberState> members,
                                                     Rank source, Rank own);

}  // namespace fedring::roles::trainer
