#include "orchestrator/viewing/dashboard_server.hpp"

#include "diagnostics/log.hpp"
#include "orchestrator/viewing/metrics.hpp"
#include "orchestrator/viewing/page.hpp"

namespace fedring::orchestrator {

DashboardServer::DashboardServer(channels::Loop& loop, const job::Binding& binding,
                                 const JobStatus& job_status)
    : job_status_(job_status), server_(loop, binding, [this](std::string_view path) { return serve(path); }) {
  if (!job::is_loopback(server_.address().host))
    log::warning("the dashboard has no login and no TLS, so whoever reaches {} can read it", url());
}

bool DashboardServer::browser_awaits_the_end() const {
  constexpr std::chrono::seconds longest_between_polls(2);
  return polled_at_ && channels::steady_time() - *polled_at_ < longest_between_polls;
}

std::optional<channels::HttpDocument> DashboardServer::serve(std::string_view path) {
  if (path == "/") return {{"text/html; charset=utf-8", page(job_status_, true)}};
  if (path == "/metrics") return {{"text/plain; version=0.0.4; charset=utf-8", metrics_of(job_status_)}};
  if (path != "/data.json") return std::nullopt;
  polled_at_ = job_status_.is_over() ? std::nullopt : std::optional(channels::steady_time());
  return {{"application/json", page_data(job_status_)}};
}

}  // namespace fedring::orchestrator
