// The snapshot that is retained on the dashboard topic. The members' names are the JSON keys.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "roles/monitoring/events.hpp"
#include "roles/protocol/roster.hpp"

namespace fedring::roles {

struct Dashboard : Roster, events::Traffic {
  enum class State : std::uint8_t { waiting, running, done, failed };

  struct RecentRound {
    Round round;
    double seconds = 0;
    std::uint64_t realms = 0;  ///< How many realms have samples in the round.
    std::uint64_t trainers = 0;
    Metrics metrics;
    std::optional<std::string> note;
  };

  /// A trainer has warned of something, or a trainer or its update was dropped or refused.
  struct Warning {
    std::uint64_t number = 0;  ///< From 1 in each incarnation of the aggregator.
    std::string text;
    std::string realm;  ///< The realm that the warning is about, if any. Not in the JSON.
  };

  std::uint64_t version = 1;
  std::string job;
  State state = State::waiting;
  Round round;  ///< The last finished round.
  std::uint64_t rounds = 0;
  double time = 0;
  double started = 0;  ///< When this aggregator started.
  Metrics metrics;     ///< Of the last finished round.
  std::vector<RecentRound> recent;
  std::vector<Warning> warnings;
  std::optional<events::Eval> eval;
  std::optional<double> seconds_left;
  std::optional<std::string> cause;  ///< Of a failure.
  std::vector<std::string> middles;  ///< The realms that have a middle aggregator.
  bool stopping = false;             ///< The job ends before its rounds are used up.
  MetricSamples metric_samples;  ///< For those of `metrics` that cover only a part of the round's samples.
  std::optional<events::StoppedBy> stopped_by;  ///< With `stopping`.
  std::optional<events::Privacy> privacy;

  void note(const events::Event& event);
};

}  // namespace fedring::roles
