#include "roles/protocol/compressed_text.hpp"

#include <zlib.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "diagnostics/error.hpp"

namespace fedring::roles {
namespace {

constexpr std::size_t longest_plain_text = std::size_t{8} << 10U;
constexpr std::size_t longest_inflated_text = std::size_t{128} << 20U;
constexpr std::size_t header_bytes = 1 + sizeof(std::uint32_t);

}  // namespace

std::string compress_if_long(std::string text) {
  if (text.size() <= longest_plain_text) return text;
  const auto length = static_cast<std::uint32_t>(text.size());
  uLongf size = ::compressBound(length);
  std::string message(header_bytes + size, '\0');
  std::memcpy(&message[1], &length, sizeof length);
  if (::compress(reinterpret_cast<Bytef*>(&message[header_bytes]), &size,
                 reinterpret_cast<const Bytef*>(text.data()), length) != Z_OK)
    throw std::bad_alloc();
  message.resize(header_bytes + size);
  return message;
}

std::string decompress(std::string_view message) {
  std::uint32_t length = 0;
  if (message.size() > header_bytes) std::memcpy(&length, &message[1], sizeof length);
  if (length == 0 || length > longest_inflated_text)
    throw ProtocolError("expected a compressed text of at most 128 MiB");
  std::string text(length, '\0');
  uLongf size = length;
  const int result =
      ::uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                   reinterpret_cast<const Bytef*>(&message[header_bytes]), message.size() - header_bytes);
  if (result != Z_OK || size != length) throw ProtocolError("a compressed message is damaged");
  return text;
}

}  // namespace fedring::roles
