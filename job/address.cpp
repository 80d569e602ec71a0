#include "job/address.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

constexpr std::string_view scheme = "mqtt://";
constexpr std::string_view default_broker_port = ":1883";
constexpr std::size_t longest_host = 253;

std::optional<Address> split(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto fits = [bracketed](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && (c == ':' || c == '%'));
  };
  if (host.empty() || host.size() > longest_host || !std::ranges::all_of(host, fits)) return std::nullopt;

  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return Address{std::string(host), port};
}

}  // namespace

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Address parse_address(std::string_view text) {
  if (auto address = split(text)) return *std::move(address);
  throw InputError(fmt::format("{} is not an address; write HOST:PORT, as in 10.0.0.5:7000", quote(text)));
}

Address parse_broker_url(std::string_view url) {
  if (lowercase(url).starts_with("mqtts://")) {
    throw InputError(
        fmt::format("{} asks for TLS, which this version does not have; use mqtt://", quote(url)));
  }
  if (lowercase(url).starts_with(scheme)) {
    std::string rest(url.substr(scheme.size()));
    if (rest.ends_with('/')) rest.pop_back();
    if (rest.ends_with(']') || rest.find(':') == std::string::npos) rest += default_broker_port;
    if (auto address = split(rest); address && address->port != 0) return *std::move(address);
  }
  throw InputError(fmt::format("{} is not a broker URL; write mqtt://HOST:PORT", quote(url)));
}

std::string broker_url(const Address& broker) { return std::string(scheme) + broker.text(); }

}  // namespace fedring::job
