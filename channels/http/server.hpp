// A small HTTP server for documents that are made on request. It answers one GET or HEAD on each connection.
#pragma once

#include <list>

#include "channels/http/response.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::channels {

class HttpServer {
 public:
  /// Throws InputError if the address cannot be had.
  HttpServer(Loop& loop, const job::Binding& binding, HttpSource source);
  ~HttpServer();
  HttpServer(HttpServer&&) = delete;

  [[nodiscard]] job::Address address() const { return listener_.address(); }

 private:
  class Exchange;

  Loop& loop_;
  HttpSource source_;
  std::list<std::shared_ptr<Exchange>> exchanges_;
  Listener listener_;
};

}  // namespace fedring::channels
