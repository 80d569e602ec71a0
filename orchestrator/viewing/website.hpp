// Serves a picture: as a page, as the JSON that the page polls, and as metrics.
#pragma once

#include "channels/http/server.hpp"
#include "orchestrator/viewing/picture.hpp"

namespace fedring::orchestrator {

class Website {
 public:
  /// The picture must outlive it. Throws InputError if the address cannot be had.
  Website(channels::Loop& loop, const job::Binding& binding, const Picture& picture);

  [[nodiscard]] std::string url() const { return "http://" + server_.address().text() + "/"; }
  /// Whether a browser has just been polling, and has yet to be shown the job's end.
  [[nodiscard]] bool owes_the_end() const;

 private:
  std::optional<channels::HttpServer::Document> serve(std::string_view path);

  const Picture& picture_;
  std::optional<channels::Duration> polled_at_;  // Unless the job was over then.
  channels::HttpServer server_;
};

}  // namespace fedring::orchestrator
