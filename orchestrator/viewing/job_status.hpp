// What is known of a job at one moment. The terminal, the page and the metrics all show a `JobStatus`.
#pragma once

#include <array>
#include <optional>

#include "roles/monitoring/dashboard.hpp"
#include "roles/monitoring/history.hpp"
#include "roles/protocol/requests.hpp"

namespace fedring::orchestrator {

struct JobStatus {
  enum class State : std::uint8_t {
    unreachable,  ///< The broker cannot be reached.
    absent,       ///< The broker knows nothing of the job.
    unconfirmed,  ///< The broker has retained a snapshot, and no heartbeat has come yet.
    dead,         ///< The job is not over, and its aggregator is gone or silent.
    unfinished,   ///< A log does not reach the job's end.
    waiting,
    running,
    done,
    failed,
  };

  std::string job;
  State state = State::unreachable;
  std::optional<roles::Dashboard> dashboard;
  roles::History history;
  /// If the job names a program: each site's agent, by realm. Empty for an agent that is not heard.
  std::map<std::string, std::optional<roles::SiteStatus>> sites;

  [[nodiscard]] std::string state_name() const;
  [[nodiscard]] bool is_live() const { return state == State::waiting || state == State::running; }
  [[nodiscard]] bool is_over() const { return state == State::done || state == State::failed; }
  /// The state as a phrase: "running, and waiting for us/1".
  [[nodiscard]] std::string headline() const;
  /// Names the realm that holds the others up and the cause, if there is such a realm.
  [[nodiscard]] std::optional<std::string> straggler() const;
  /// Each realm's mean time in each phase, over the last rounds.
  [[nodiscard]] std::map<std::string, roles::Phases> usual_phases() const;

  /// The snapshot as JSON, with `state` in place of the snapshot's own state.
  [[nodiscard]] std::string to_json() const;
};

struct NamedPhase {
  const char* name;
  double roles::Phases::* seconds;
};
inline constexpr std::array<NamedPhase, 5> all_phases{{{"download", &roles::Phases::download},
                                                       {"train", &roles::Phases::train},
                                                       {"allreduce", &roles::Phases::allreduce},
                                                       {"upload", &roles::Phases::upload},
                                                       {"wait", &roles::Phases::wait}}};

/// "40 s", "3 min" or "1.5 h".
std::string time_text(double seconds);

}  // namespace fedring::orchestrator
