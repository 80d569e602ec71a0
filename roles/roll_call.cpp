#include "roles/roll_call.hpp"

#include <algorithm>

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

/// Brings everyone to one basis. Only the aggregator's word moves a ring, since moving discards work.
std::optional<Verdict> agree_on_basis(Ring ring, Rank committer) {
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
  return Verdict{offer->released ? turn : await_aggregator};
}

Verdict decide_weights(Ring ring) {
  if (any_at(ring, Stage::ready)) return {start};
  // Past the deadline the slow are left out, provided that somebody has samples to commit.
  const bool anything =
      std::ranges::any_of(ring, [](const Position& p) { return p.report && p.report->counts(); });
  const auto awaited = [&](const Position& p) {
    return p.stage == Stage::training && !(p.overdue && anything);
  };
  return {std::ranges::any_of(ring, awaited) ? await_training : reduce};
}

Verdict decide_gradients(Ring ring) {
  const Rank lead = best(ring, [](const Position& p) { return p.applied.count; });
  const Position& leader = ring[lead.value];
  if (std::ranges::any_of(ring, [&](const Position& p) { return has_strayed(p, leader); }))
    return {excuse, lead};

  if (any_at(ring, Stage::ready)) {
    // Whoever has started can no longer change its state, so the others take that one.
    const Rank source = best(ring, [](const Position& p) {
      return std::pair(p.stage != Stage::ready && p.stage != Stage::excused, p.state.steps);
    });
    const auto differs = [&](const Position& p) {
      return p.stage == Stage::ready && p.state.hash != ring[source.value].state.hash;
    };
    return std::ranges::any_of(ring, differs) ? Verdict{share_state, source} : Verdict{start};
  }
  if (std::ranges::any_of(ring, [&](const Position& p) { return missed_one_step(p, leader); })) {
    return {share_step, lead};
  }
  if (any_at(ring, Stage::training)) return {await_training};
  return {any_at(ring, Stage::stepping) ? step : adopt, lead};
}

}  // namespace

bool has_strayed(const Position& member, const Position& leader) {
  const bool steps_on = member.stage != Stage::trained && member.stage != Stage::excused;
  return steps_on && member.applied != leader.applied && !missed_one_step(member, leader);
}

Verdict decide(Ring ring, Rank committer, job::Sync sync) {
  if (const auto verdict = agree_on_basis(ring, committer)) return *verdict;

  if (ring[committer.value].result) return {await_aggregator};
  const Rank holder = best(ring, [](const Position& p) { return p.result.has_value(); });
  if (ring[holder.value].result) return {share_result, holder};

  const bool stepwise = sync == job::Sync::gradients && !ring.front().basis.closing;
  return stepwise ? decide_gradients(ring) : decide_weights(ring);
}

}  // namespace fedring::roles
