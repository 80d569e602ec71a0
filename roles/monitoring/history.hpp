// A whole job's history in bounded memory, for the history topic and for reports. The names of the members
// that are encoded are the JSON keys.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "roles/monitoring/events.hpp"

namespace fedring::roles {

/// Each point is the mean over the rounds since the point before. When there are too many points, pairs are
/// merged.
struct Curve {
  std::vector<Round> rounds;
  std::vector<double> values;

  std::uint64_t stride = 1;   ///< How many values a full point stands for.
  std::uint64_t in_last = 0;  ///< How many values the last point has so far.
  double last = 0;            ///< The last point's mean, before rounding.

  /// `most` is the limit on points, and must be even.
  void add(Round round, double value, std::size_t most);
};

struct History {
  /// The defaults are the limits of the history topic.
  struct Limits {
    std::size_t points = 80;
    std::size_t metrics = 6;
    std::size_t realms = 12;
    std::size_t timed_rounds = 24;
    std::size_t incidents = 50;
    std::size_t totalled_realms = 32;
  };

  struct Metric {
    Curve overall;
    std::map<std::string, Curve> realms;
    std::optional<bool> pooled;  ///< Unless this is true, `overall` is a mean of the realms.
  };

  /// A round, with the slowest commit of each of the slowest realms.
  struct TimedRound {
    Round round;
    double seconds = 0;
    std::map<std::string, Phases> realms;
    std::vector<std::string> absent;  ///< Realms whose commit was late or rejected.
  };

  struct Incident {
    double time = 0;
    Round round;
    std::string event;
    std::string who;
    std::string text;
  };

  std::uint64_t version = 1;
  std::string job;
  std::map<std::string, Metric> training;
  std::map<std::string, Metric> evaluation;
  std::vector<TimedRound> timeline;
  /// Each realm's seconds in each phase, summed over all its counted commits. Empty until a commit has
  /// phases.
  std::optional<std::map<std::string, Phases>> phase_totals;
  std::vector<Incident> incidents;
  std::map<std::string, std::uint64_t> counts;  ///< Of each kind of event.
  std::uint64_t bytes = 0;                      ///< Up and down, in the rounds that report `bytes_flat`.
  std::uint64_t bytes_flat = 0;

  Limits limits;
  std::set<std::string> merged;  ///< The realms whose curves of training include the realms nested in them.
  /// The realms with a rejection, in rounds that have not ended.
  std::map<Round, std::set<std::string>> rejected;

  void note(const events::Logged& logged);
};

}  // namespace fedring::roles
