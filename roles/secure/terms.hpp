// What the parties and the collector of a sum both work out from their own job files.
#pragma once

#include <set>

#include "roles/secure/primitives.hpp"

namespace fedring::roles::secure {

struct Terms {
  enum class Parties : std::uint8_t { sites, trainers };

  Terms(const job::Job& job, Parties of_parties);

  /// Why the roster is too small, or has a party that the job has not.
  [[nodiscard]] std::optional<std::string> objection_to(const Announcements& roster) const;
  /// How many parties must release their shares.
  [[nodiscard]] std::size_t shares_needed(const Announcements& roster) const;
  /// Adds `more` to `words`, or subtracts it.
  void add(Words& words, const Words& more, bool subtracts = false) const;

  Parties parties;
  std::set<std::string> realms;
  std::size_t threshold;
};

/// The numbers of `Run::sum` have this many words, lowest first. A round's counts have one.
inline constexpr std::size_t words_in_a_summand = 3;

/// Says whose numbers a sum has. Two attempts at the same sum have the same statement.
std::string statement_of(const Announcements& roster);

MaskKey key_in(const Bytes& bytes);

}  // namespace fedring::roles::secure
