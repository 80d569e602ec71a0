#include "job/principal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "diagnostics/wording.hpp"
#include "job/tier.hpp"

namespace fedring::job {
namespace {

constexpr std::array<std::string_view, 5> kinds{"broker", "aggregator", "site", "viewer", "operator"};

std::string_view name_of(Principal::Kind kind) { return kinds.at(static_cast<std::size_t>(kind)); }

}  // namespace

Principal Principal::of(const Job& job, const TrainerId& id) {
  return {job.federation_name(), id.is_aggregator() ? Kind::aggregator : Kind::site, id.realm};
}

std::vector<Principal> Principal::all_in(const Job& job) {
  const std::string& name = job.federation_name();
  std::vector<Principal> all{{name, Kind::broker}, {name, Kind::aggregator}};
  for (const Tier& tier : Tier::middles(job)) all.push_back(of(job, tier.id()));
  for (const std::string& realm : job.realms()) all.push_back({name, Kind::site, realm});
  all.push_back({name, Kind::viewer});
  all.push_back({name, Kind::job_operator});
  return all;
}

std::optional<Principal> Principal::parse(std::string_view name) {
  const auto take_word = [&name] {
    const std::string_view word = name.substr(0, name.find(':'));
    name.remove_prefix(std::min(word.size() + 1, name.size()));
    return word;
  };
  if (name.ends_with(':') || name.find('/') != std::string_view::npos) return std::nullopt;
  const std::string_view federation = take_word();
  const auto* const known = std::ranges::find(kinds, take_word());
  if (fault_in_name(federation) || known == kinds.end()) return std::nullopt;

  Principal principal{std::string(federation), static_cast<Kind>(known - kinds.begin()), std::string(name)};
  std::ranges::replace(principal.realm, ':', '/');
  const bool may_have_realm = principal.kind == Kind::site || principal.kind == Kind::aggregator;
  const bool fits =
      name.empty() ? principal.kind != Kind::site : may_have_realm && !fault_in_realm(principal.realm);
  return fits ? std::optional(principal) : std::nullopt;
}

std::string Principal::name() const {
  return fmt::format("{}:{}{}", federation, name_of(kind), realm.empty() ? "" : ":" + flat_realm(realm));
}

std::filesystem::path Principal::folder() const {
  return fmt::format("{}{}", name_of(kind), realm.empty() ? "" : "s/" + flat_realm(realm));
}

std::string Principal::text() const {
  return fmt::format("the {}{} of federation {}", name_of(kind), realm.empty() ? "" : " " + quote(realm),
                     quote(federation));
}

bool Principal::receives(const Principal& caller) const {
  if (kind != Kind::aggregator) return caller == *this;
  return caller.federation == federation && (caller.kind == Kind::site || caller.kind == Kind::aggregator) &&
         is_within(caller.realm, realm);
}

}  // namespace fedring::job
