#include "channels/http/server.hpp"

#include <array>

namespace fedring::channels {
namespace {

constexpr Duration request_timeout = std::chrono::seconds(20);
constexpr std::size_t most_connections = 128;

}  // namespace

class HttpServer::Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(HttpServer& server, std::shared_ptr<Stream> stream)
      : server_(server), stream_(std::move(stream)), deadline_(server.loop_) {
    deadline_.after(request_timeout, [this] { close(); });
  }

  void read() {
    stream_->read(std::as_writable_bytes(std::span(input_)).subspan(filled_), 1,
                  [self = shared_from_this()](const Fault& fault, std::size_t bytes) {
                    fault || self->closed_ ? self->close() : self->parse(bytes);
                  });
  }

  void close() {
    closed_ = true;
    stream_->close();
  }
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  // The parser takes no part of a header until the header is whole.
  void parse(std::size_t bytes) {
    filled_ += bytes;
    const std::string_view text(input_.data(), filled_);
    if (text.find("\r\n\r\n") == std::string_view::npos && filled_ < input_.size()) return read();
    output_ = http_response_to(text, server_.address().host, server_.source_);
    stream_->write(std::as_bytes(std::span(output_)), {},
                   [self = shared_from_this()](const Fault&, std::size_t) { self->close(); });
  }

  HttpServer& server_;
  std::shared_ptr<Stream> stream_;
  Timer deadline_;
  bool closed_ = false;
  std::array<char, longest_http_request> input_{};
  std::size_t filled_ = 0;
  std::string output_;
};

// When there are too many connections the oldest is closed, so idle ones cannot shut a viewer out.
HttpServer::HttpServer(Loop& loop, const job::Binding& binding, HttpSource source)
    : loop_(loop),
      source_(std::move(source)),
      listener_(loop, binding, request_timeout, [this](std::shared_ptr<Stream> stream) {
        if (exchanges_.size() == most_connections) exchanges_.front()->close();
        exchanges_.remove_if(std::mem_fn(&Exchange::closed));
        exchanges_.emplace_back(std::make_shared<Exchange>(*this, std::move(stream)))->read();
      }) {}

HttpServer::~HttpServer() {
  for (const auto& exchange : exchanges_) exchange->close();
}

}  // namespace fedring::channels
