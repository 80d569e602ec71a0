// Network addresses as users write them.
#pragma once

#include <cstdint>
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

/// Reads "HOST:PORT". Throws InputError.
Address parse_address(std::string_view text);

/// Reads "mqtt://HOST[:PORT]". Throws InputError.
Address parse_broker_url(std::string_view url);
std::string broker_url(const Address& broker);

}  // namespace fedring::job
