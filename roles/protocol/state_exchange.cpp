#include "roles/protocol/state_exchange.hpp"

#include <algorithm>
#include <cassert>
#include <iterator>
#include <tuple>
#include <utility>

namespace fedring::roles {
namespace {

using enum NextOperation::Kind;
using States = std::span<const MemberState>;

bool any_at(States states, TrainingStatus status) {
  return std::ranges::count(states, status, &MemberState::status) > 0;
}

/// The rank of the first member with the highest `merit`.
template <class Merit>
Rank best(States states, Merit merit) {
  return {static_cast<std::uint64_t>(std::ranges::max_element(states, {}, merit) - states.begin())};
}

bool missed_one_step(const MemberState& member, const MemberState& furthest) {
  return member.status == TrainingStatus::stepping && member.applied != furthest.applied &&
         member.attempted == furthest.applied;
}

/// Whether all members have finished an older round, and need nothing from each other for the next.
bool is_in_sync(States states, const BaseVersion& next, job::Sync sync) {
  return std::ranges::all_of(states, [&](const MemberState& each) {
    return each.base_version.place() < next.place() && each.status == TrainingStatus::trained &&
           each.result && !each.row_status &&
           (sync == job::Sync::weights || each.optimizer.hash == states.front().optimizer.hash);
  });
}

/// Brings all members to one base version. Only the aggregator's offer moves a ring to another round, since
/// moving discards work.
std::optional<NextOperation> agree_on_base_version(States states, Rank committer, job::Sync sync) {
  const std::optional<Offer>& offer = states[committer.value].offer;
  const BaseVersion base_version = offer ? offer->base_version : states[committer.value].base_version;
  if (base_version.round && std::ranges::all_of(states, [&](const MemberState& each) {
        return each.base_version == base_version;
      })) {
    return std::nullopt;
  }
  if (!offer) return NextOperation{await_aggregator};
  const auto lacks_model = [&](const MemberState& each) {
    return each.base_version != base_version && each.fetched != base_version;
  };
  // A ring that has begun to reduce has dropped its model. A member that comes only now sits the round out.
  const MemberState& source = states[committer.value];
  const bool is_dropped = source.base_version == base_version && !source.has_model;
  if (!is_dropped && std::ranges::any_of(states, lacks_model)) return NextOperation{share_model, committer};
  // Until the release, a restarted aggregator may ask for the old round's result again.
  if (!offer->released) return NextOperation{await_aggregator};
  // The ring's steps until a fragment's result is mixed in belong to that fragment, however early the result
  // is.
  const auto is_just_before = [&](const MemberState& each) {
    return base_version.follows(each.base_version);
  };
  if (std::ranges::any_of(states, &MemberState::steps_on) && std::ranges::all_of(states, is_just_before))
    return std::nullopt;
  return NextOperation{is_in_sync(states, base_version, sync) ? begin_round_and_start : begin_round};
}

/// Rows come before steps. Once nobody trains any more, a dead owner's rows are not worth fetching.
std::optional<NextOperation> serve_rows(States states, Rank committer) {
  const bool at_work = any_at(states, TrainingStatus::ready) || any_at(states, TrainingStatus::training) ||
                       any_at(states, TrainingStatus::stepping);
  if (at_work && std::ranges::any_of(states, [](const MemberState& each) {
        return each.row_status && !each.row_status->needs.empty();
      })) {
    const std::optional<RowStatus>& row_status = states[committer.value].row_status;
    return NextOperation{row_status && row_status->delivery ? share_rows : await_rows, committer};
  }
  if (std::ranges::any_of(states, &MemberState::asks)) return NextOperation{look_up, committer};
  return std::nullopt;
}

NextOperation prepare_to_start(States states, job::Sync sync) {
  // A member that has started to step can no longer change its optimiser's state, so the others take that
  // state.
  const Rank source = best(states, [sync](const MemberState& each) {
    const bool has_started = each.status != TrainingStatus::ready && each.status != TrainingStatus::excused;
    return std::tuple(sync == job::Sync::gradients && has_started, each.optimizer.round,
                      each.optimizer.steps);
  });
  const auto in_need = [&](const MemberState& each) { return needs_state(each, states[source.value], sync); };
  return std::ranges::any_of(states, in_need) ? NextOperation{share_state, source} : NextOperation{start};
}

// Nobody steps in the closing round, so rings that sync gradients come here for that round too. Their
// replicas are to end alike, with equal optimiser states.
NextOperation decide_weights(States states, job::Sync sync) {
  if (any_at(states, TrainingStatus::ready))
    return states.front().base_version.closing && sync == job::Sync::weights ? NextOperation{start}
                                                                             : prepare_to_start(states, sync);
  // Past the cutoff, slow members are left out, provided that somebody has samples to commit.
  const bool anything = std::ranges::any_of(
      states, [](const MemberState& each) { return each.report && each.report->counts(); });
  const auto awaited = [&](const MemberState& each) {
    return each.status == TrainingStatus::training && !(each.overdue && anything);
  };
  return {std::ranges::any_of(states, awaited) ? await_training : reduce};
}

// An attempt goes on only if it still has just the members that it began with.
NextOperation decide_step(States states) {
  const std::uint64_t weight = weight_of(states);
  if (weight == 0) return {skip};
  const MemberState& first = *std::ranges::find(states, TrainingStatus::stepping, &MemberState::status);
  const Buckets& reduced = first.gradient.value().reduced;
  Buckets filled = first.gradient.value().filled;
  bool goes_on = !reduced.empty();
  bool complete = true;
  for (const MemberState& member : states) {
    if (!member.gradient) continue;
    goes_on = goes_on && member.attempted == first.attempted && member.gradient->reduced == reduced &&
              member.gradient->attempted_weight == weight;
    complete = complete && member.gradient->complete;
    std::ranges::set_intersection(std::exchange(filled, {}), member.gradient->filled,
                                  std::back_inserter(filled));
  }
  NextOperation operation{.kind = reduce_buckets, .afresh = !goes_on};
  std::ranges::set_difference(filled, goes_on ? reduced : Buckets{}, std::back_inserter(operation.buckets));
  if (operation.buckets.empty()) return {complete ? step : await_training};
  return operation;
}

// Members give their fragments at one step, and may make different numbers of steps before the ring reduces.
// So the ring goes by the members' own reports, and not by the steps that it has seen.
bool is_fragment_due(States states) {
  return states.front().base_version.previous && std::ranges::all_of(states, [](const MemberState& each) {
           return !each.result && (each.report || each.status == TrainingStatus::excused);
         });
}

NextOperation decide_gradients(States states) {
  const Rank ahead = best(states, [](const MemberState& each) { return each.applied.count; });
  const MemberState& furthest = states[ahead.value];
  if (std::ranges::any_of(states, [&](const MemberState& each) { return cannot_catch_up(each, furthest); }))
    return {excuse, ahead};

  if (any_at(states, TrainingStatus::ready)) return prepare_to_start(states, job::Sync::gradients);
  if (std::ranges::any_of(states, [&](const MemberState& each) { return missed_one_step(each, furthest); })) {
    return {catch_up, ahead};
  }
  if (is_fragment_due(states)) return {reduce};
  if (any_at(states, TrainingStatus::training)) return {await_training};
  if (any_at(states, TrainingStatus::stepping)) return decide_step(states);
  return {adopt, best(states,
                      [](const MemberState& each) { return each.stepped.empty() ? 0 : each.applied.count; })};
}

}  // namespace

std::uint64_t weight_of(States states) {
  std::uint64_t weight = 0;
  for (const MemberState& member : states) weight += member.gradient ? member.gradient->weight : 0;
  return weight;
}

// Members that sync weights keep optimisers of their own. Among them, only a new process that has missed a
// round takes another member's state.
bool needs_state(const MemberState& member, const MemberState& source, job::Sync sync) {
  const bool takes = sync == job::Sync::gradients ||
                     (member.optimizer.fresh && member.optimizer.round < source.optimizer.round);
  return takes && member.status == TrainingStatus::ready && member.optimizer.hash != source.optimizer.hash;
}

bool cannot_catch_up(const MemberState& member, const MemberState& furthest) {
  const bool steps_on = member.status != TrainingStatus::trained && member.status != TrainingStatus::excused;
  return steps_on && member.applied != furthest.applied && !missed_one_step(member, furthest);
}

NextOperation decide(States states, Rank committer, job::Sync sync) {
  assert(committer.value < states.size());
  if (const auto operation = agree_on_base_version(states, committer, sync)) return *operation;

  if (std::ranges::any_of(
          states, [](const MemberState& each) { return each.row_status && !each.row_status->divided; }))
    return {divide};
  const MemberState& own = states[committer.value];
  if (own.result && std::ranges::any_of(states, &MemberState::steps_on)) return decide_gradients(states);
  if (own.result)
    return own.row_status && !own.row_status->gathered ? NextOperation{gather_rows, committer}
                                                       : NextOperation{await_aggregator};
  const Rank newest = best(states, [](const MemberState& each) {
    const auto& [round, view, fragment] = each.residual;
    return std::pair(view, BaseVersion{.round = round, .fragment = fragment}.place());
  });
  if (std::ranges::any_of(
          states, [&](const MemberState& each) { return each.residual != states[newest.value].residual; }))
    return {share_residual, newest};
  const Rank holder = best(states, [](const MemberState& each) { return each.result.has_value(); });
  if (states[holder.value].result) return {share_result, holder};

  if (const auto operation = serve_rows(states, committer)) return *operation;

  const bool stepwise = sync == job::Sync::gradients && !states.front().base_version.closing;
  return stepwise ? decide_gradients(states) : decide_weights(states, sync);
}

}  // namespace fedring::roles
