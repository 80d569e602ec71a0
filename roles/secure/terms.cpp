#include "roles/secure/terms.hpp"

#include <fmt/core.h>

#include <cassert>
#include <cstring>

#include "diagnostics/wording.hpp"

namespace fedring::roles::secure {

Terms::Terms(const job::Job& job, Parties of_parties)
    : parties(of_parties), threshold(job.privacy.threshold.value()) {
  for (const std::string& realm : job.realms()) realms.insert(realm);
}

std::optional<std::string> Terms::objection_to(const Announcements& roster) const {
  if (std::ranges::adjacent_find(roster, std::greater_equal(), &Announcement::name) != roster.end())
    return "the roster is out of order, or has a party twice";
  std::set<std::string> sites;
  for (const Announcement& each : roster) {
    const std::optional<TrainerId> trainer = TrainerId::parse(each.name);
    const bool is_of_realm =
        parties == Parties::sites ? each.name == each.realm : trainer && trainer->realm == each.realm;
    if (!is_of_realm || !realms.contains(each.realm))
      return fmt::format("the roster has {}, who is not in the job", quote(each.name));
    sites.insert(each.realm);
  }
  if (sites.size() < threshold)
    return fmt::format("the roster has {}, and the threshold is {}", counted(sites.size(), "site"),
                       threshold);
  if (shares_needed(roster) > roster.size())
    return "too many sites have changed their committer in this round";
  return std::nullopt;
}

// Two sums for one subject must have a party in common that remembers the first, and so refuses the second.
// Over half of the sites have released the first. A site's trainers do not vouch for each other, so among
// trainers all must.
std::size_t Terms::shares_needed(const Announcements& roster) const {
  if (parties == Parties::trainers) return roster.size();
  const std::size_t forgetful = std::ranges::count_if(roster, &Announcement::has_taken_over);
  return std::max(threshold, realms.size() - threshold + 1 + forgetful);
}

void Terms::add(Words& words, const Words& more, bool subtracts) const {
  assert(words.size() == more.size());
  const std::size_t width = parties == Parties::trainers ? words_in_a_summand : 1;
  bool carry = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i % width == 0) carry = subtracts;  // The negative of a number is its complement plus one.
    const bool overflows = __builtin_add_overflow(words[i], subtracts ? ~more[i] : more[i], &words[i]);
    carry = __builtin_add_overflow(words[i], carry ? 1U : 0U, &words[i]) || overflows;
  }
}

std::string statement_of(const Announcements& roster) {
  std::string statement;
  for (const Announcement& each : roster)
    statement += pack({.name = each.name, .samples = each.samples, .content = each.content});
  return statement;
}

MaskKey key_in(const Bytes& bytes) {
  MaskKey key{};
  assert(bytes.value.size() == sizeof key);
  std::memcpy(key.data(), bytes.value.data(), sizeof key);
  return key;
}

}  // namespace fedring::roles::secure
