// The HTTP CONNECT request, which asks a proxy to pass a connection on, and the meaning of its response.
#pragma once

#include "channels/stream/stream.hpp"

namespace fedring::channels {

inline constexpr std::string_view end_of_headers = "\r\n\r\n";
inline constexpr std::size_t longest_headers = 16 << 10;

std::string connect_request(const job::Address& target, const job::Login& login);
/// Returns no fault if the proxy has agreed.
Fault fault_in_response(std::string_view response, const job::Address& proxy);

}  // namespace fedring::channels
