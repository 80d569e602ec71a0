// Names of jobs, roles, realms and trainers. They end up in MQTT topics, file names and command lines,
// so they are kept to characters that mean nothing in any of those.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fedring::job {

inline constexpr std::uint32_t max_trainer_index = 999'999;

/// Why `name` cannot name a job, role or channel. Empty if the name is valid.
std::optional<std::string> fault_in_name(std::string_view name);

/// Like `fault_in_name`, for a realm, which may be nested: "eu/de".
std::optional<std::string> fault_in_realm(std::string_view realm);

/// The realm as one topic level or file name: "eu:de".
std::string flat_realm(std::string_view realm);

/// Whether `realm` is `outer` or nested in it. Every realm is within "".
bool is_within(std::string_view realm, std::string_view outer);

/// Names a trainer. A middle aggregator has such an id too, as it commits like a trainer.
struct TrainerId {
  std::string realm;
  std::uint32_t index = 0;

  static TrainerId aggregator_of(const std::string& realm) { return {realm, max_trainer_index + 1}; }
  [[nodiscard]] bool is_aggregator() const { return index > max_trainer_index; }

  /// "eu/0" or "eu/aggregator"
  [[nodiscard]] std::string text() const;
  static std::optional<TrainerId> parse(std::string_view text);

  auto operator<=>(const TrainerId&) const = default;
};

}  // namespace fedring::job
