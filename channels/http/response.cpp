#include "channels/http/response.hpp"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "diagnostics/error.hpp"
#include "job/address.hpp"

namespace fedring::channels {
namespace {

namespace http = boost::beast::http;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

Response response_of(http::status status, HttpDocument document) {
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

Response answer(const Request& request, const std::string& own_host, const HttpSource& source) {
  if (job::is_loopback(own_host) && !names_loopback(request))
    return refusal(http::status::forbidden, "ask for localhost or 127.0.0.1");
  if (request.method() != http::verb::get && request.method() != http::verb::head)
    return refusal(http::status::method_not_allowed, "it can only be read");
  const std::string_view target = request.target();
  std::optional<HttpDocument> document = source(target.substr(0, target.find('?')));
  return document ? response_of(http::status::ok, *std::move(document))
                  : refusal(http::status::not_found, "there is no such page");
}

}  // namespace

std::string http_response_to(std::string_view request, const std::string& own_host,
                             const HttpSource& source) {
  http::request_parser<http::empty_body> parser;
  parser.header_limit(longest_http_request);
  boost::system::error_code error;
  parser.put(boost::asio::buffer(request), error);
  Response response =
      error ? refusal(http::status::bad_request, error.message()) : answer(parser.get(), own_host, source);
  if (parser.get().method() == http::verb::head) response.body().clear();
  return (std::ostringstream() << response).str();
}

}  // namespace fedring::channels
