// Turns the text of an HTTP request into the text of its response. Only GET and HEAD are served.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace fedring::channels {

inline constexpr std::size_t longest_http_request = 16384;

struct HttpDocument {
  std::string type;
  std::string body;
};

/// Returns nothing for an unknown path.
using HttpSource = std::function<std::optional<HttpDocument>(std::string_view path)>;

/// `own_host` is where the server listens. A malformed request gets the status 400.
std::string http_response_to(std::string_view request, const std::string& own_host, const HttpSource& source);

}  // namespace fedring::channels
