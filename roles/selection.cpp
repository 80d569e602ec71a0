#include "roles/selection.hpp"

#include <array>
#include <random>

namespace fedring::roles::aggregator {
namespace {

/// The standard fixes what a seed sequence gives, so the order is the same on every platform.
std::array<std::uint32_t, 2> lot_of(const RingId& ring, std::uint64_t seed, Round round) {
  constexpr unsigned half = 32;
  std::vector<std::uint64_t> words{seed, seed >> half, round.value, ring.alone.value_or(0)};
  for (const unsigned char letter : ring.realm) words.push_back(letter);
  std::array<std::uint32_t, 8> drawn{};
  std::seed_seq(words.begin(), words.end()).generate(drawn.begin(), drawn.end());
  return {drawn[0], drawn[1]};
}

}  // namespace

// Every trainer is to get the final model.
void Selection::begin(const Basis& basis) {
  round_ = basis.round;
  partial_ = job_.aggregator.select && !basis.closing;
  chosen_.clear();
}

std::vector<RingId> Selection::fill(const std::set<RingId>& present) {
  const std::size_t wanted =
      std::max<std::size_t>(job_.aggregator.select.value().of(present.size()), job_.aggregator.quorum);
  std::size_t have =
      std::ranges::count_if(chosen_, [&](const RingId& ring) { return present.contains(ring); });
  if (have >= wanted) return {};
  std::set<std::pair<std::array<std::uint32_t, 2>, RingId>> waiting;
  for (const RingId& ring : present) {
    if (!chosen_.contains(ring)) waiting.emplace(lot_of(ring, job_.seed, round_), ring);
  }
  std::vector<RingId> added;
  for (auto next = waiting.begin(); next != waiting.end() && have < wanted; ++next, ++have)
    chosen_.insert(added.emplace_back(next->second));
  return added;
}

}  // namespace fedring::roles::aggregator
