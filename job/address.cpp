#include "job/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

constexpr std::size_t longest_host = 253;
constexpr auto nowhere = std::string_view::npos;

template <class Number>
std::optional<Number> number_in(std::string_view text, int base = 10) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

bool lacks_port(std::string_view text) { return text.ends_with(']') || text.find(':') == nowhere; }

std::optional<Address> split(std::string_view text, std::optional<std::uint16_t> port = {}) {
  std::string_view host = text;
  if (!lacks_port(text)) {
    host = text.substr(0, text.rfind(':'));
    port = number_in<std::uint16_t>(text.substr(host.size() + 1));
  }
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto fits = [bracketed](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && (c == ':' || c == '%'));
  };
  if (!port || host.empty() || host.size() > longest_host || !std::ranges::all_of(host, fits))
    return std::nullopt;
  return Address{std::string(host), *port};
}

std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto code = text[at] == '%' && at + 2 < text.size()
                          ? number_in<unsigned char>(text.substr(at + 1, 2), 16)
                          : std::nullopt;
    plain += code ? static_cast<char>(*code) : text[at];
    if (code) at += 2;
  }
  return plain;
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || c == '-' || c == '_' || c == '.';
    safe += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return safe;
}

/// Parses the login and the address that follow `scheme`. Empty if the URL has another scheme or is
/// malformed.
std::optional<Proxy> authority_in(std::string_view url, std::string_view scheme, std::uint16_t usual_port) {
  if (!lowercase(url).starts_with(scheme)) return std::nullopt;
  url.remove_prefix(scheme.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  Login login;
  if (const std::size_t at = url.rfind('@'); at != nowhere) {
    const std::size_t colon = std::min(url.find(':'), at);
    login = {unescaped(url.substr(0, colon)),
             colon == at ? "" : unescaped(url.substr(colon + 1, at - colon - 1))};
    if (login.user.empty()) return std::nullopt;
    url.remove_prefix(at + 1);
  }
  const std::optional<Address> address = split(url, usual_port);
  return address && address->port != 0 ? std::optional(Proxy{*address, login}) : std::nullopt;
}

std::string shown(std::string_view url) {
  const std::size_t at = url.rfind('@');
  return quote(at == nowhere ? std::string(url) : fmt::format("...{}", url.substr(at)));
}

}  // namespace

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::string Binding::text() const {
  return Address{host, port}.text() + (last_port > port ? fmt::format("-{}", last_port) : "");
}

std::string Broker::url() const {
  return fmt::format("{}://{}{}", tls ? "mqtts" : "mqtt", login.user.empty() ? "" : escaped(login.user) + "@",
                     address.text());
}

bool is_ip_address(const std::string& host) {
  in6_addr room{};
  return ::inet_pton(AF_INET, host.c_str(), &room) == 1 || ::inet_pton(AF_INET6, host.c_str(), &room) == 1;
}

bool is_loopback(const std::string& host) {
  in_addr four{};
  in6_addr six{};
  if (::inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24U == IN_LOOPBACKNET;
  if (::inet_pton(AF_INET6, host.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return lowercase(host) == "localhost";
}

Address parse_address(std::string_view text) {
  if (auto address = split(text)) return *std::move(address);
  throw InputError(fmt::format("{} is not an address; write HOST:PORT, as in 10.0.0.5:7000", quote(text)));
}

Address parse_host(std::string_view text) {
  if (is_ip_address(std::string(text))) return {std::string(text)};
  if (auto address = split(text, 0)) return *std::move(address);
  throw InputError(fmt::format("{} is not an address; write HOST or HOST:PORT", quote(text)));
}

Binding parse_binding(std::string_view text) {
  const std::size_t dash = lacks_port(text) ? nowhere : text.find('-', text.rfind(':'));
  const std::optional<Address> first = split(text.substr(0, dash), 0);
  if (first && dash == nowhere) return {first->host, first->port};
  const auto last = first ? number_in<std::uint16_t>(text.substr(dash + 1)) : std::nullopt;
  if (first && last && first->port != 0 && *last >= first->port) return {first->host, first->port, *last};
  throw InputError(fmt::format(
      "{} is not an address to listen on; write one like 10.0.0.5:7000, [::]:7000 or eth0:7000-7007",
      quote(text)));
}

Broker parse_broker_url(std::string_view url) {
  if (const auto plain = authority_in(url, "mqtt://", 1883)) return {plain->address, false, plain->login};
  if (const auto secure = authority_in(url, "mqtts://", 8883)) return {secure->address, true, secure->login};
  throw InputError(fmt::format("{} is not a broker URL; write mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS",
                               shown(url)));
}

Proxy parse_proxy_url(std::string_view url) {
  if (auto proxy = authority_in(url, "http://", 80)) return *std::move(proxy);
  throw InputError(fmt::format("{} is not a proxy's URL; write http://HOST:PORT", shown(url)));
}

}  // namespace fedring::job
