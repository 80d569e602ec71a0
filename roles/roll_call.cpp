#include "roles/roll_call.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

namespace fedring::roles {
namespace {

using enum Verdict::Kind;
using Ring = std::span<const Position>;

bool any_at(Ring ring, Stage stage) { return std::ranges::count(ring, stage, &Position::stage) > 0; }

/// The first of the members with the highest `merit`.
template <class Merit>
Rank best(Ring ring, Merit merit) {
  return {static_cast<std::uint64_t>(std::ranges::max_element(ring, {}, merit) - ring.begin())};
}

bool missed_one_step(const Position& member, const Position& leader) {
  return member.stage == Stage::stepping && member.applied != leader.applied &&
         member.attempted == leader.applied;
}

/// Whether all have seen an older round through, and need nothing of each other for the next.
bool is_level(Ring ring, const Basis& next, job::Sync sync) {
  return std::ranges::all_of(ring, [&](const Position& p) {
    return p.basis.round < next.round && p.stage == Stage::trained && p.result && !p.stock &&
           (sync == job::Sync::weights || p.state.hash == ring.front().state.hash);
  });
}

/// Brings everyone to one basis. Only the aggregator's word moves a ring, since moving discards work.
std::optional<Verdict> agree_on_basis(Ring ring, Rank committer, job::Sync sync) {
  const std::optional<Offer>& offer = ring[committer.value].offer;
  const Basis basis = offer ? offer->basis : ring[committer.value].basis;
  if (basis.round && std::ranges::all_of(ring, [&](const Position& p) { return p.basis == basis; })) {
    return std::nullopt;
  }
  if (!offer) return Verdict{await_aggregator};
  if (std::ranges::any_of(ring, [&](const Position& p) { return p.basis != basis && p.fetched != basis; })) {
    return Verdict{share_model, committer};
  }
  // Until the release, a restarted aggregator may ask for the old round's result again.
  if (!offer->released) return Verdict{await_aggregator};
  return Verdict{is_level(ring, basis, sync) ? turn_and_start : turn};
}

/// Rows come before steps. Once nobody trains any more, a dead owner's are not worth fetching.
std::optional<Verdict> serve_rows(Ring ring, Rank committer) {
  const bool at_work =
      any_at(ring, Stage::ready) || any_at(ring, Stage::training) || any_at(ring, Stage::stepping);
  if (at_work &&
      std::ranges::any_of(ring, [](const Position& p) { return p.stock && !p.stock->needs.empty(); })) {
    const std::optional<Stock>& stock = ring[committer.value].stock;
    return Verdict{stock && stock->delivery ? share_rows : await_rows, committer};
  }
  if (std::ranges::any_of(ring, &Position::asks)) return Verdict{look_up, committer};
  return std::nullopt;
}

Verdict prepare_to_start(Ring ring, job::Sync sync) {
  // Whoever has started to step can no longer change its state, so the others take that one.
  const Rank source = best(ring, [sync](const Position& p) {
    const bool has_started = p.stage != Stage::ready && p.stage != Stage::excused;
    return std::tuple(sync == job::Sync::gradients && has_started, p.state.round, p.state.steps);
  });
  const auto in_need = [&](const Position& p) { return needs_state(p, ring[source.value], sync); };
  return std::ranges::any_of(ring, in_need) ? Verdict{share_state, source} : Verdict{start};
}

// Nobody steps in the closing round, so it goes like this in any ring. Replicas are to end alike, state and
// all.
Verdict decide_weights(Ring ring, job::Sync sync) {
  if (any_at(ring, Stage::ready))
    return ring.front().basis.closing && sync == job::Sync::weights ? Verdict{start}
                                                                    : prepare_to_start(ring, sync);
  // Past the deadline the slow are left out, provided that somebody has samples to commit.
  const bool anything =
      std::ranges::any_of(ring, [](const Position& p) { return p.report && p.report->counts(); });
  const auto awaited = [&](const Position& p) {
    return p.stage == Stage::training && !(p.overdue && anything);
  };
  return {std::ranges::any_of(ring, awaited) ? await_training : reduce};
}

// An attempt goes on only if it still has just the members that it began with.
Verdict decide_step(Ring ring) {
  const std::uint64_t weight = weight_of(ring);
  if (weight == 0) return {skip};
  const Position& first = *std::ranges::find(ring, Stage::stepping, &Position::stage);
  const Buckets& reduced = first.gradient.value().reduced;
  Buckets filled = first.gradient.value().filled;
  bool goes_on = !reduced.empty();
  bool complete = true;
  for (const Position& position : ring) {
    if (!position.gradient) continue;
    goes_on = goes_on && position.attempted == first.attempted && position.gradient->reduced == reduced &&
              position.gradient->attempted_weight == weight;
    complete = complete && position.gradient->complete;
    std::ranges::set_intersection(std::exchange(filled, {}), position.gradient->filled,
                                  std::back_inserter(filled));
  }
  Verdict verdict{.kind = reduce_buckets, .afresh = !goes_on};
  std::ranges::set_difference(filled, goes_on ? reduced : Buckets{}, std::back_inserter(verdict.buckets));
  if (verdict.buckets.empty()) return {complete ? step : await_training};
  return verdict;
}

Verdict decide_gradients(Ring ring) {
  const Rank lead = best(ring, [](const Position& p) { return p.applied.count; });
  const Position& leader = ring[lead.value];
  if (std::ranges::any_of(ring, [&](const Position& p) { return has_strayed(p, leader); }))
    return {excuse, lead};

  if (any_at(ring, Stage::ready)) return prepare_to_start(ring, job::Sync::gradients);
  if (std::ranges::any_of(ring, [&](const Position& p) { return missed_one_step(p, leader); })) {
    return {catch_up, lead};
  }
  if (any_at(ring, Stage::training)) return {await_training};
  if (any_at(ring, Stage::stepping)) return decide_step(ring);
  return {adopt, best(ring, [](const Position& p) { return p.stepped.empty() ? 0 : p.applied.count; })};
}

}  // namespace

std::uint64_t weight_of(Ring ring) {
  std::uint64_t weight = 0;
  for (const Position& position : ring) weight += position.gradient ? position.gradient->weight : 0;
  return weight;
}

// Members that train alone keep optimisers of their own, so only a new process that has missed a round takes
// a mate's.
bool needs_state(const Position& member, const Position& source, job::Sync sync) {
  const bool takes =
      sync == job::Sync::gradients || (member.state.fresh && member.state.round < source.state.round);
  return takes && member.stage == Stage::ready && member.state.hash != source.state.hash;
}

bool has_strayed(const Position& member, const Position& leader) {
  const bool steps_on = member.stage != Stage::trained && member.stage != Stage::excused;
  return steps_on && member.applied != leader.applied && !missed_one_step(member, leader);
}

Verdict decide(Ring ring, Rank committer, job::Sync sync) {
  if (const auto verdict = agree_on_basis(ring, committer, sync)) return *verdict;

  if (std::ranges::any_of(ring, [](const Position& p) { return p.stock && !p.stock->divided; }))
    return {divide};
  if (const Position& own = ring[committer.value]; own.result)
    return own.stock && !own.stock->gathered ? Verdict{gather_rows, committer} : Verdict{await_aggregator};
  const Rank newest =
      best(ring, [](const Position& p) { return std::pair(p.residual.view, p.residual.count); });
  if (std::ranges::any_of(ring, [&](const Position& p) { return p.residual != ring[newest.value].residual; }))
    return {share_residual, newest};
  const Rank holder = best(ring, [](const Position& p) { return p.result.has_value(); });
  if (ring[holder.value].result) return {share_result, holder};

  if (const auto verdict = serve_rows(ring, committer)) return *verdict;

  const bool stepwise = sync == job::Sync::gradients && !ring.front().basis.closing;
  return stepwise ? decide_gradients(ring) : decide_weights(ring, sync);
}

}  // namespace fedring::roles
