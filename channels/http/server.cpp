#include "channels/http/server.hpp"

#include <array>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "diagnostics/error.hpp"

namespace fedring::channels {
namespace {

namespace http = boost::beast::http;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

constexpr Duration request_timeout = std::chrono::seconds(20);
constexpr std::size_t most_connections = 128;
constexpr std::uint32_t longest_request = 16384;

Response response_of(http::status status, HttpServer::Document document) {
  Response response(status, 11, std::move(document.body));
  response.set(http::field::content_type, document.type);
  response.set(http::field::cache_control, "no-store");
  response.set("X-Content-Type-Options", "nosniff");
  if (status == http::status::method_not_allowed) response.set(http::field::allow, "GET, HEAD");
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

Response refusal(http::status status, const std::string& cause) {
  return response_of(status, {"text/plain; charset=utf-8", cause + '\n'});
}

/// Guards against DNS rebinding: any web page can have its own name resolve to 127.0.0.1, and could then read
/// what is served there.
bool names_loopback(const Request& request) {
  try {
    return job::is_loopback(job::parse_host(std::string(request[http::field::host])).host);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

class HttpServer::Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(HttpServer& server, std::shared_ptr<Stream> stream)
      : server_(server), stream_(std::move(stream)), deadline_(server.loop_) {
    parser_.header_limit(longest_request);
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
    boost::system::error_code error;
    parser_.put(boost::asio::buffer(text), error);
    Response response = error ? refusal(http::status::bad_request, error.message()) : answer(parser_.get());
    if (parser_.get().method() == http::verb::head) response.body().clear();
    output_ = (std::ostringstream() << response).str();
    stream_->write(std::as_bytes(std::span(output_)), {},
                   [self = shared_from_this()](const Fault&, std::size_t) { self->close(); });
  }

  [[nodiscard]] Response answer(const Request& request) const {
    if (job::is_loopback(server_.address().host) && !names_loopback(request))
      return refusal(http::status::forbidden, "ask for localhost or 127.0.0.1");
    if (request.method() != http::verb::get && request.method() != http::verb::head)
      return refusal(http::status::method_not_allowed, "it can only be read");
    const std::string_view target = request.target();
    std::optional<Document> document = server_.source_(target.substr(0, target.find('?')));
    return document ? response_of(http::status::ok, *std::move(document))
                    : refusal(http::status::not_found, "there is no such page");
  }

  HttpServer& server_;
  std::shared_ptr<Stream> stream_;
  Timer deadline_;
  bool closed_ = false;
  std::array<char, longest_request> input_{};
  std::size_t filled_ = 0;
  http::request_parser<http::empty_body> parser_;
  std::string output_;
};

// When there are too many connections the oldest is closed, so idle ones cannot shut a viewer out.
HttpServer::HttpServer(Loop& loop, const job::Binding& binding, Source source)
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
