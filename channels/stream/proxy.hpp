// What is said to an HTTP proxy to have it pass a connection on.
#pragma once

#include "channels/stream/stream.hpp"

namespace fedring::channels {

inline constexpr std::string_view end_of_headers = "\r\n\r\n";
inline constexpr std::size_t longest_headers = 16 << 10;

std::string connect_request(const job::Address& target, const job::Login& login);
/// None if the proxy has agreed.
Fault fault_in_response(std::string_view response, const job::Address& proxy);

}  // namespace fedring::channels
