// Network addresses as users write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fedring::job {

struct Address {
  std::string host;  ///< A name or a number, without the brackets of IPv6.
  std::uint16_t port = 0;

  /// "host:port"
  [[nodiscard]] std::string text() const;
  bool operator==(const Address&) const = default;
};

/// Where to listen: on the first port of a range that is free.
struct Binding {
  std::string host;  ///< It may also name a network interface.
  std::uint16_t port = 0;
  std::uint16_t last_port = port;

  [[nodiscard]] std::string text() const;
};

struct Login {
  std::string user;  ///< Empty for none.
  std::string password;
};

struct Broker {
  Address address;
  bool tls = false;
  Login login;

  /// The URL without the password, so that it may be shown.
  [[nodiscard]] std::string url() const;
};

struct Proxy {
  Address address;
  Login login;
};

bool is_ip_address(const std::string& host);
/// No name is looked up, so "localhost" is the only name that counts as loopback.
bool is_loopback(const std::string& host);

// The parsers throw InputError, whose text never shows a password.

/// Reads "HOST:PORT".
Address parse_address(std::string_view text);
/// Reads "HOST[:PORT]". The port is 0 if the text has none.
Address parse_host(std::string_view text);
/// Reads "HOST[:PORT[-LAST]]".
Binding parse_binding(std::string_view text);
/// Reads "mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT]".
Broker parse_broker_url(std::string_view url);
/// Reads "http://[USER:PASSWORD@]HOST[:PORT]".
Proxy parse_proxy_url(std::string_view url);

}  // namespace fedring::job
