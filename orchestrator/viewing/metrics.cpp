#include "orchestrator/viewing/metrics.hpp"

#include <fmt/core.h>

namespace fedring::orchestrator {
namespace {

/// Names that users choose appear only as the values of labels, never in a metric's name.
class Exposition {
 public:
  using Labels = std::vector<std::pair<const char*, std::string>>;

  explicit Exposition(std::string job) : job_(std::move(job)) {}

  /// The values that follow are of this metric.
  Exposition& begin(const std::string& name, const char* help) {
    name_ = "fedring_" + name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                         name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }

  // Prometheus has a label "job" of its own.
  void add(const auto& value, const Labels& labels = {}) {
    text_ += fmt::format(R"({}{{fedring_job="{}")", name_, escaped(job_));
    for (const auto& [label, text] : labels) text_ += fmt::format(R"(,{}="{}")", label, escaped(text));
    text_ += fmt::format("}} {}\n", value);
  }

  void add_each(const roles::Metrics& metrics) {
    for (const auto& [name, value] : metrics) add(value, {{"name", name}});
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  static std::string escaped(const std::string& text) {
    std::string result;
    for (const char c : text) {
      if (c == '\\' || c == '"' || c == '\n') result += '\\';
      result += c == '\n' ? 'n' : c;
    }
    return result;
  }

  std::string job_;
  std::string name_;
  std::string text_;
};

void add_snapshot(Exposition& out, const roles::Dashboard& dashboard) {
  out.begin("round", "The last finished round.").add(dashboard.round.value);
  out.begin("rounds", "The rounds that the job is to run.").add(dashboard.rounds);
  out.begin("waiting_for", "How many the open round waits for.").add(dashboard.waiting_for.size());
  if (!dashboard.recent.empty())
    out.begin("round_duration_seconds", "How long the last round took.").add(dashboard.recent.back().seconds);
  out.begin("traffic_bytes_total", "What has crossed the aggregator's tensor connections since it started.");
  out.add(dashboard.bytes_up, {{"direction", "up"}});
  out.add(dashboard.bytes_down, {{"direction", "down"}});
  out.begin("trainers", "The admitted trainers.");
  for (const auto& [name, realm] : dashboard.realms) out.add(realm.trainers.size(), {{"realm", name}});
  out.begin("pending_trainers", "Joiners that wait for a round boundary.");
  for (const auto& [name, realm] : dashboard.realms) out.add(realm.pending.size(), {{"realm", name}});
  out.begin("training_metric", "What the trainers reported in the last round.").add_each(dashboard.metrics);
  if (!dashboard.eval) return;
  out.begin("evaluation_metric", "The last evaluation of the global model.")
      .add_each(dashboard.eval->metrics);
  out.begin("evaluation_sites", "How many sites each of those metrics is pooled over, or a mean of.");
  for (const auto& [name, value] : dashboard.eval->metrics) {
    if (const auto* coverage = dashboard.eval->coverage_of(name))
      out.add(coverage->sites, {{"name", name}, {"kind", coverage->pooled ? "pooled" : "mean"}});
  }
  out.begin("realm_evaluation_metric", "The same, on one realm's data.");
  for (const auto& [realm, part] : dashboard.eval->realms) {
    for (const auto& [name, value] : part.metrics) out.add(value, {{"realm", realm}, {"name", name}});
  }
}

void add_history(Exposition& out, const roles::History& history) {
  out.begin("events_total", "The events in the job's log.");
  for (const auto& [kind, count] : history.counts) out.add(count, {{"event", kind}});
  out.begin("round_traffic_bytes_total", "What all rounds have moved.").add(history.bytes);
  out.begin("flat_traffic_bytes_total", "What flat federated learning would have moved.")
      .add(history.bytes_flat);
  if (history.timeline.empty()) return;
  out.begin("phase_seconds", "Where the slowest realms spent the last round.");
  for (const auto& [realm, phases] : history.timeline.back().realms) {
    for (const auto& [name, seconds] : all_phases)
      out.add(phases.*seconds, {{"realm", realm}, {"phase", name}});
  }
}

}  // namespace

std::string metrics_of(const JobStatus& job_status) {
  Exposition out(job_status.job);
  out.begin("up", "Whether the aggregator is alive.").add(job_status.is_live() ? 1 : 0);
  out.begin("state", "1 for the job's state, and 0 for the others.");
  for (int i = 0; i <= static_cast<int>(JobStatus::State::failed); ++i) {
    const JobStatus other{.state = static_cast<JobStatus::State>(i)};
    if (other.state != JobStatus::State::unfinished)
      out.add(other.state == job_status.state ? 1 : 0, {{"state", other.state_name()}});
  }
  if (job_status.dashboard) {
    add_snapshot(out, *job_status.dashboard);
    add_history(out, job_status.history);
  }
  return out.text();
}

}  // namespace fedring::orchestrator
