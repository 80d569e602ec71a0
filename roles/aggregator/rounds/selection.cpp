#include "roles/aggregator/rounds/selection.hpp"

#include <array>
#include <cassert>
#include <random>

namespace fedring::roles::aggregator {
namespace {

/// The standard fixes what a seed sequence gives, so the order is the same on every platform.
std::array<std::uint32_t, 2> sort_key_of(const RingId& ring, std::uint64_t seed, Round round) {
  constexpr unsigned half = 32;
  std::vector<std::uint64_t> words{seed, seed >> half, round.value, ring.alone.value_or(0)};
  for (const unsigned char letter : ring.realm) words.push_back(letter);
  std::array<std::uint32_t, 8> drawn{};
  std::seed_seq(words.begin(), words.end()).generate(drawn.begin(), drawn.end());
  return {drawn[0], drawn[1]};
}

}  // namespace

// All rings take part in the closing round, since every trainer is to get the final model.
std::vector<RingId> Selection::begin(const BaseVersion& base_version,
                                     const std::function<bool(const RingId&)>& working) {
  open_ = base_version;
  partial_ = (selector_ || max_staleness_) && !base_version.closing;
  std::vector<RingId> stale;
  std::erase_if(chosen_, [&](const auto& entry) {
    if (!max_staleness_ || base_version.closing || !working(entry.first)) return true;
    const bool too_stale = base_version.round.value - entry.second.round.value > *max_staleness_;
    if (too_stale) stale.push_back(entry.first);
    return too_stale;
  });
  return stale;
}

std::vector<RingId> Selection::fill(const std::set<RingId>& present, std::size_t quorum) {
  assert(partial_);
  const std::size_t wanted =
      std::max<std::size_t>(selector_.value_or(job::Selector{}).of(present.size()), quorum);
  std::size_t have =
      std::ranges::count_if(chosen_, [&](const auto& entry) { return present.contains(entry.first); });
  if (have >= wanted) return {};
  std::set<std::pair<std::array<std::uint32_t, 2>, RingId>> waiting;
  for (const RingId& ring : present) {
    if (!chosen_.contains(ring)) waiting.emplace(sort_key_of(ring, seed_, open_.round), ring);
  }
  std::vector<RingId> added;
  for (auto next = waiting.begin(); next != waiting.end() && have < wanted; ++next, ++have)
    chosen_.emplace(added.emplace_back(next->second), open_);
  return added;
}

std::optional<BaseVersion> Selection::base_version_of(const RingId& ring) const {
  if (!partial_) return open_;
  const auto found = chosen_.find(ring);
  return found == chosen_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Round> Selection::under_way() const {
  std::set<Round> rounds;
  for (const auto& [ring, base_version] : chosen_) {
    if (base_version != open_) rounds.insert(base_version.round);
  }
  return {rounds.begin(), rounds.end()};
}

}  // namespace fedring::roles::aggregator
