// What happens in a job, as users read it in events.jsonl and on the events topic.
// The members' names are the JSON keys, so they are part of the interface.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/settings.hpp"
#include "roles/protocol/summary.hpp"

namespace fedring::roles::events {

inline constexpr int format_version = 1;
inline constexpr const char* log_file = "events.jsonl";

/// The bytes that crossed the aggregator's tensor connections since the last event with a count of traffic.
struct Traffic {
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
};

/// A trainer is ready, and waits for the next round boundary.
struct Join {
  TrainerId trainer;
  std::string realm;
  Round round;  ///< The open round, or 0 if none is.
};

struct Leave {
  TrainerId trainer;
  std::string realm;
  Round round;
  std::string cause;
};

struct ViewChange {
  std::string realm;
  std::uint64_t view = 0;  ///< From 1 in each incarnation of the aggregator.
  Round round;
  std::vector<TrainerId> members;
  std::optional<TrainerId> committer;
  std::string backend;
  std::string why;
};

struct Rejected {
  TrainerId trainer;
  std::string realm;
  Round round;
  std::string cause;
};

/// A trainer has noticed something that may make the result differ from what its user intends. The trainer's
/// work still counts.
struct Warning {
  TrainerId trainer;
  std::string realm;
  Round round;
  std::string cause;
};

/// An object that a user has written, which an event holds as it is.
struct JsonObject {
  std::string text;
};

/// The first round of this incarnation of the aggregator opens.
struct Start : Traffic {
  Round round;
  bool resumed = false;
  std::optional<std::uint64_t> rounds;
  std::optional<JsonObject> params;
  std::optional<job::Settings> settings;
};

/// A shard is lost, so the aggregator begins a new incarnation from the last checkpoint.
struct Restart {
  Round round;
  std::string shard;
  std::string cause;
};

struct CountedCommit {
  std::string realm;
  TrainerId committer;
  std::vector<TrainerId> trainers;
  std::uint64_t samples = 0;
  std::string via;
  std::optional<std::uint64_t> staleness;  ///< In the asynchronous mode.
  std::optional<Metrics> metrics;
  std::optional<Phases> phases;
  MetricSamples metric_samples;
};

/// The differential privacy of all that the job has released so far.
struct Privacy {
  double epsilon = 0;
  double delta = 0;
};

/// What went into one fragment of a streaming round.
struct Fragment {
  std::vector<Share> shares;
  std::optional<std::string> note;  ///< Why the fragment is unchanged.
};

struct RoundEnd : Traffic {
  Round round;
  double seconds = 0;
  std::uint64_t samples = 0;
  std::vector<CountedCommit> commits;
  Metrics metrics;
  std::string model_hash;
  std::optional<std::string> note;
  std::optional<std::uint64_t> bytes_flat;
  MetricSamples metric_samples;
  std::optional<Privacy> privacy;
  std::optional<std::vector<Fragment>> fragments;
};

/// How an overall metric came about.
struct Coverage {
  bool pooled = false;  ///< Otherwise the metric is the mean of the sites' values, weighted by samples.
  std::uint64_t sites = 0;
  std::optional<std::vector<std::string>> realms;  ///< Those sites. Only the hub's readers are told.

  /// "pooled over 3 sites" or "mean of 3 sites".
  [[nodiscard]] std::string text() const;
  /// "pooled over eu, us", if the sites are known.
  [[nodiscard]] std::string text_with_names() const;
};

struct Best {
  Round round;
  std::string metric;
  double value = 0;
  bool maximizes = false;
};

/// The model after `round`, on the trainers' test data.
struct Eval : Measurement {
  Round round;
  std::map<std::string, Measurement> realms;
  std::optional<std::map<std::string, Coverage>> coverage;  ///< For each metric. Release 0.1 logged none.
  std::optional<std::map<std::string, ConfusionMatrix>> confusion;
  // These two are for a job with `best`.
  std::optional<Best> best;      ///< So far, with this model included.
  std::optional<bool> compared;  ///< False if the evaluation lacks sites that the best model's had.

  /// Null if that is not known.
  [[nodiscard]] const Coverage* coverage_of(const std::string& metric) const {
    return coverage && coverage->contains(metric) ? &coverage->at(metric) : nullptr;
  }
};

/// The trainers' arrays have been added up.
struct Sum {
  Round round;  ///< 0 before the first round.
  std::uint64_t number = 0;
  std::vector<std::string> names;
  std::vector<TrainerId> trainers;
};

enum class StoppedBy : std::uint8_t { request, script, patience, budget };

/// This round has been made the last.
struct Stopping {
  Round round;
  std::optional<StoppedBy> by;       ///< Release 0.1 knew only an operator's request.
  std::optional<TrainerId> trainer;  ///< Whose script it was.
};

/// "an operator has stopped it", and its like.
std::string text_of(StoppedBy by);

/// For each realm, in how many rounds its samples counted.
using RoundsByRealm = std::map<std::string, std::uint64_t>;

struct Done : Traffic {
  Round round;
  std::string model_hash;
  std::optional<RoundsByRealm> participation;
  std::optional<Round> best_round;
};

struct Failed {
  Round round;
  std::string cause;
};

using Event = std::variant<Join, Leave, ViewChange, Rejected, Start, Restart, RoundEnd, Eval, Stopping, Done,
                           Failed, Warning, Sum>;

/// The events that a middle aggregator sends to the root, which logs them.
using Relayed = std::variant<Join, Leave, ViewChange, Rejected, Warning>;

/// One line of JSON, without its line end. `time` is in seconds since 1970.
std::string to_json(const Event& event, const std::string& job, double time);

/// What a person should be told of the event, if the event is bad news.
std::optional<std::string> warning_in(const Event& event);

/// Says in how many rounds each realm took part. Empty if every realm took part in all rounds.
std::optional<std::string> absences_in(const Done& done);

/// The message for a run that found its job already finished after round `last`.
std::string nothing_trained(Round last, bool has_ended_early);

/// "join", "round" and so on.
std::string name_of(const Event& event);

struct Logged {
  Event event;
  std::string job;
  double time = 0;
};

/// Reads a log that comes in pieces.
class LineReader {
 public:
  /// The events of the lines that this piece completes.
  std::vector<Logged> read(std::string_view piece);

  /// The lines that were damaged, or of a later format.
  [[nodiscard]] std::uint64_t unreadable() const { return unreadable_; }
  [[nodiscard]] bool in_mid_line() const { return !rest_.empty(); }

 private:
  std::string rest_;
  std::uint64_t unreadable_ = 0;
};

struct Heading {
  std::string event;
  Round round;
};

/// The kind and the round of the event in a line. Empty if the line is damaged.
std::optional<Heading> heading_of(std::string_view line);

std::string hash_text(std::uint64_t hash);

}  // namespace fedring::roles::events
