#include "aggregator/monitoring/monitor.hpp"

#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "job/tier.hpp"
#include "roles/monitoring/site_reports.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::aggregator {
namespace {

namespace events = roles::events;

constexpr channels::Duration republish_period = std::chrono::seconds(5);
constexpr channels::Duration time_to_hear_another_aggregator = std::chrono::milliseconds(100);
constexpr channels::Duration reminder_period = std::chrono::seconds(30);
constexpr channels::Duration step_log_period = std::chrono::seconds(1);

void write_log(const events::Join& join) { log::info("{} is ready", join.trainer.text()); }

void write_log(const events::Start& start) {
  log::info("{} with round {}", start.resumed ? "resuming" : "starting", start.round.value);
}
void write_log(const events::RoundEnd& end) {
  log::info("round {}: {}, {}, {:.3f} s{}", end.round.value, counted(end.commits.size(), "commit"),
            counted(end.samples, "sample"), end.seconds, end.note ? "; " + *end.note : "");
}
void write_log(const events::Stopping& stop) {
  if (stop.by == events::StoppedBy::request)
    return log::info("asked to stop after round {}", stop.round.value);
  log::info("round {} is the job's last, as {}", stop.round.value, text_of(stop.by.value()));
}
void write_log(const events::Eval& eval) {
  if (eval.compared.value_or(true)) return;
  log::info("the model of round {} is not compared with the best, as its evaluation is incomplete",
            eval.round.value);
}
void write_log(const events::Done& done) {
  if (const auto absences = events::absences_in(done)) log::info("{}", *absences);
  if (done.best_round) log::info("the best model is that of round {}", done.best_round->value);
}
void write_log(const auto& /*said elsewhere*/) {}

}  // namespace

Monitor::Monitor(const job::Job& job, roles::Round finished, channels::Mqtt& mqtt, Sites sites,
                 StatusSource status)
    : job_(job),
      topics_(job.name),
      mqtt_(mqtt),
      sites_(std::move(sites)),
      status_(std::move(status)),
      dashboard_{.job = job.name,
                 .round = finished,
                 .rounds = job.rounds,
                 .started = job::in_seconds(channels::calendar_time())} {
  for (const job::Tier& tier : job::Tier::middles(job)) dashboard_.middles.push_back(tier.realm());
}

events::Logged Monitor::timestamp(const events::Event& event, roles::Time at) const {
  const channels::Duration age = channels::steady_time() - at;
  return {event, job_.name, job::in_seconds(channels::calendar_time() - age)};
}

void Monitor::announce(const events::Logged& logged, const std::string& line) {
  const events::Event& event = logged.event;
  const channels::Duration now = channels::steady_time();
  const bool is_step = job_.steps && std::holds_alternative<events::RoundEnd>(event);
  if (!is_step || now - step_logged_at_ >= step_log_period) {
    if (is_step) step_logged_at_ = now;
    std::visit([](const auto& alternative) { write_log(alternative); }, event);
  }
  if (const auto warning = events::warning_in(event)) log::warning("{}", *warning);
  mqtt_.publish({topics_.events(), line});
  roles::report_to_sites(event, sites_(), [&](const std::string& site, const events::Event& own) {
    mqtt_.publish({topics_.events(site), events::to_json(own, logged.job, logged.time)});
  });
  quiet_since_ = now;
  const auto before = std::pair(dashboard_.state, dashboard_.round);
  dashboard_.note(event);
  if (is_step) {
    published_at_ = {};  // The next refresh sends it.
  } else if (before != std::pair(dashboard_.state, dashboard_.round)) {
    publish();
  }
}

void Monitor::refresh() {
  const channels::Duration now = channels::steady_time();
  if (!quiet_until_ || now < *quiet_until_) return;
  const auto [roster, stopped_by] = status_();
  if (now - published_at_ > republish_period || roster != static_cast<roles::Roster&>(dashboard_) ||
      stopped_by != dashboard_.stopped_by)
    publish();
  if (now - quiet_since_ > reminder_period && !dashboard_.waiting_for.empty()) {
    log::info("waiting for {}", listing(dashboard_.waiting_for));
    quiet_since_ = now;
  }
}

// If another aggregator serves the job, this process hears so in a moment. Until then it must not overwrite
// that aggregator's dashboard.
void Monitor::connected() {
  quiet_until_ = channels::steady_time() + time_to_hear_another_aggregator;
  published_at_ = {};
}

void Monitor::publish() {
  std::tie(static_cast<roles::Roster&>(dashboard_), dashboard_.stopped_by) = status_();
  dashboard_.stopping = dashboard_.stopped_by.has_value();
  send();
}

void Monitor::suspend() {
  dashboard_.state = roles::Dashboard::State::waiting;
  dashboard_.waiting_for = {job_.aggregator.name};
  send();
}

void Monitor::send() {
  published_at_ = channels::steady_time();
  dashboard_.time = job::in_seconds(channels::calendar_time());
  mqtt_.publish({topics_.dashboard(), roles::encode(dashboard_), true});
  roles::report_to_sites(dashboard_, sites_(), [this](const std::string& site, const roles::Dashboard& own) {
    mqtt_.publish({topics_.dashboard(site), roles::encode(own), true});
  });
}

}  // namespace fedring::aggregator
