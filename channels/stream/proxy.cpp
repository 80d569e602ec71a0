#include "channels/stream/proxy.hpp"

#include <fmt/core.h>
#include <openssl/evp.h>

#include "diagnostics/wording.hpp"

namespace fedring::channels {
namespace {

std::string base64(const std::string& text) {
  std::string encoded((text.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                  reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  return encoded;
}

}  // namespace

std::string connect_request(const job::Address& target, const job::Login& login) {
  std::string request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}", target.text());
  if (!login.user.empty())
    request += "\r\nProxy-Authorization: Basic " + base64(login.user + ":" + login.password);
  return request.append(end_of_headers);
}

// A status of 5xx says that the target did not answer the proxy. That may be temporary, so it is no refusal.
Fault fault_in_response(std::string_view response, const job::Address& proxy) {
  const std::string_view line = response.substr(0, response.find('\r'));
  const std::string_view status = line.starts_with("HTTP/1.") ? line.substr(line.find(' ') + 1) : "";
  if (status.starts_with('2')) return {};
  return {Fault::Step::proxy, fmt::format("the proxy at {} says {}", proxy.text(), quote(line)),
          status.starts_with("401") || status.starts_with("403") || status.starts_with("407")};
}

}  // namespace fedring::channels
