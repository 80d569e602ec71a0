#include "roles/trainer/aggregator_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/wording.hpp"

namespace fedring::roles::trainer {
namespace {

/// An aggregator that is started together with its trainers has this long to say that the job goes on.
constexpr Duration time_for_an_aggregator = std::chrono::seconds(2);

std::string text_of(const Ending& ending) {
  if (ending.failure) return "the job failed: " + printable(*ending.failure);
  if (ending.round.value < ending.rounds)
    return fmt::format("the job was stopped after round {}", ending.round.value);
  return fmt::format("the job is done: it ended after round {}", ending.round.value);
}

}  // namespace

AggregatorTracker::AggregatorTracker(const job::Job& job, TrainerId self, Time now)
    : settings_(job::settings_of(job)),
      rounds_(job.rounds),
      failure_timeout_(job.failure_timeout),
      abandon_timeout_(job.abandon_timeout),
      self_(std::move(self)),
      realm_(job::Tier::above(job, self_).realm()),
      heard_at_(now) {}

// Within a run the newer incarnation wins. The heartbeat of an older incarnation is most likely a late
// message, though it may come from a restart on a host whose clock is behind. Another run is followed only
// when the followed run has no aggregator.
bool AggregatorTracker::is_superseded_by(const AggregatorHeartbeat& heartbeat, RunId own_run,
                                         Time now) const {
  if (heartbeat.state == AggregatorHeartbeat::State::gone) return false;
  const bool is_newer = heartbeat.incarnation > followed_.incarnation;
  if (heartbeat.run == followed_.run) return is_newer || is_silent(now);
  if (heartbeat.run == own_run) return true;
  const bool has_none = followed_.state == AggregatorHeartbeat::State::gone || is_silent(now);
  return has_none && (is_newer || !own_run);
}

std::optional<Exit> AggregatorTracker::disagreement_with(const AggregatorHeartbeat& heartbeat) const {
  const auto difference = job::difference(settings_, heartbeat.settings);
  if (!difference) return std::nullopt;
  return Exit{Exit::Outcome::bad_input, "this trainer's job file is not the aggregator's: " + *difference};
}

void AggregatorTracker::hear(const AggregatorHeartbeat& heartbeat, Time now) {
  const bool is_serving = heartbeat.state == AggregatorHeartbeat::State::serving;
  if (is_serving && heartbeat.realm.empty()) ending_.reset();
  if (!is_parent(heartbeat) || heartbeat.incarnation != followed_.incarnation) return;
  followed_.state = heartbeat.state;
  if (is_serving) heard_at_ = now;
}

// The ending may belong to an earlier job of this name, or to a job that is about to be extended.
std::optional<Log> AggregatorTracker::hear(const Ending& ending, Time now) {
  const bool is_own = followed_.incarnation ? ending.run == followed_.run : rounds_ <= ending.rounds;
  if (!is_own || ending.settings != settings_) return std::nullopt;
  ending_ = ending;
  ending_heard_at_ = now;
  if (!awaits_resume()) return std::nullopt;
  return Log{text_of(ending) + "; waiting for it to be resumed"};
}

// A member that saw its job stop or fail, and has been started again, is there for the resume.
bool AggregatorTracker::awaits_resume() const {
  return ending_ && !followed_.incarnation && std::ranges::count(ending_->members, self_) > 0;
}

std::optional<Exit> AggregatorTracker::reason_to_give_up(const char* missing, Time now) const {
  const bool is_abandoned = now - heard_at_ > abandon_timeout_;
  const bool is_too_late = !awaits_resume() && now - ending_heard_at_ > time_for_an_aggregator;
  if (ending_ && (is_abandoned || is_too_late)) {
    return Exit{ending_->failure ? Exit::Outcome::failed : Exit::Outcome::done,
                text_of(*ending_) + ". To run it again, start its aggregator first"};
  }
  if (!is_abandoned) return std::nullopt;
  return Exit{Exit::Outcome::failed, fmt::format("gave up after {:g} s without the {} (abandon_timeout_s)",
                                                 job::in_seconds(abandon_timeout_), missing)};
}

}  // namespace fedring::roles::trainer
