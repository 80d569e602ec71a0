#include "orchestrator/viewing/website.hpp"

#include "diagnostics/log.hpp"
#include "orchestrator/viewing/metrics.hpp"
#include "orchestrator/viewing/page.hpp"

namespace fedring::orchestrator {

Website::Website(channels::Loop& loop, const job::Binding& binding, const Picture& picture)
    : picture_(picture), server_(loop, binding, [this](std::string_view path) { return serve(path); }) {
  if (!job::is_loopback(server_.address().host))
    log::warning("the dashboard has no login and no TLS, so whoever reaches {} can read it", url());
}

bool Website::owes_the_end() const {
  constexpr std::chrono::seconds longest_between_polls(2);
  return polled_at_ && channels::steady_time() - *polled_at_ < longest_between_polls;
}

std::optional<channels::HttpServer::Document> Website::serve(std::string_view path) {
  if (path == "/") return {{"text/html; charset=utf-8", page(picture_, true)}};
  if (path == "/metrics") return {{"text/plain; version=0.0.4; charset=utf-8", metrics_of(picture_)}};
  if (path != "/picture.json") return std::nullopt;
  polled_at_ = picture_.is_over() ? std::nullopt : std::optional(channels::steady_time());
  return {{"application/json", page_data(picture_)}};
}

}  // namespace fedring::orchestrator
