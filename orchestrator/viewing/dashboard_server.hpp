// Serves a job's status over HTTP: as a page, as the JSON that the page polls, and as metrics.
#pragma once

#include "channels/http/server.hpp"
#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

class DashboardServer {
 public:
  /// `job_status` must outlive this object. Throws InputError if it cannot listen on `binding`.
  DashboardServer(channels::Loop& loop, const job::Binding& binding, const JobStatus& job_status);

  [[nodiscard]] std::string url() const { return "http://" + server_.address().text() + "/"; }
  /// Whether a browser has just been polling, and has yet to be shown the job's end.
  [[nodiscard]] bool browser_awaits_the_end() const;

 private:
  std::optional<channels::HttpDocument> serve(std::string_view path);

  const JobStatus& job_status_;
  std::optional<channels::Duration> polled_at_;  // The last poll, unless the job was over by then.
  channels::HttpServer server_;
};

}  // namespace fedring::orchestrator
