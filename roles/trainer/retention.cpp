#include "roles/trainer/retention.hpp"

#include <algorithm>

namespace fedring::roles::trainer {

std::optional<Round> newest_up_to(const SavedRounds& saved, Round round) {
  const auto later = saved.upper_bound(round);
  return later == saved.begin() ? std::nullopt : std::optional(*std::prev(later));
}

SavedRounds needed_of(const SavedRounds& saved, Round last, const KeptCheckpoints& checkpoints) {
  SavedRounds needed;
  const auto keep = [&](Round round) {
    if (const std::optional<Round> newest = newest_up_to(saved, std::min(round, last)))
      needed.insert(*newest);
  };
  keep(last);
  std::ranges::for_each(checkpoints.rounds, keep);
  return needed;
}

SavedRounds needed_states(const SavedRounds& saved, const Retain& retain) {
  SavedRounds needed = needed_of(saved, retain.base_version.round.previous(), retain.checkpoints);
  if (saved.contains(retain.base_version.round) && !retain.base_version.closing)
    needed.insert(retain.base_version.round);
  return needed;
}

SavedRounds needed_residuals(const SavedRounds& saved, const Retain& retain) {
  return needed_of(saved, retain.counted, retain.checkpoints);
}

StateChoice state_to_restore(const SavedRounds& saved, const Restore& restore) {
  if (saved.empty()) return {StateChoice::Kind::initial};
  if (const auto round = newest_up_to(saved, restore.base_version.round.previous()))
    return {StateChoice::Kind::saved, *round};
  return {StateChoice::Kind::too_new, *saved.begin()};
}

std::optional<Round> residual_to_restore(const SavedRounds& saved, const Restore& restore) {
  return newest_up_to(saved, restore.counted);
}

// A rank that is further behind than one state was not in the group at that time.
std::optional<Round> unfinished_save(std::span<const SavedRounds> ranks) {
  const auto newest = [](const SavedRounds& saved) {
    return saved.empty() ? std::nullopt : std::optional(*saved.rbegin());
  };
  const SavedRounds& ahead = *std::ranges::max_element(ranks, {}, newest);
  if (ahead.size() < 2) return std::nullopt;
  const std::optional<Round> before = *std::next(ahead.rbegin());
  return std::ranges::count(ranks, before, newest) > 0 ? newest(ahead) : std::nullopt;
}

bool is_worth_saving(const BaseVersion& trained, const BaseVersion& open) {
  return !trained.closing && (trained == open || trained.place() < open.place());
}

}  // namespace fedring::roles::trainer
