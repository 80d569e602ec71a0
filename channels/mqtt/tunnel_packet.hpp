// The MQTT messages that a tunnel consists of.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "diagnostics/error.hpp"

namespace fedring::channels {

/// The most data in one packet.
inline constexpr std::size_t packet_bytes = 128 << 10;

/// Precedes the data in each MQTT message, little-endian. Every header states how many bytes its sender has
/// sent (`offset`) and read (`consumed`) so far.
struct PacketHeader {
  // NOLINTNEXTLINE(performance-enum-size): the format has four bytes for it.
  enum class Kind : std::uint32_t { open, data, close };

  std::uint32_t version = 1;
  Kind kind = Kind::data;
  std::uint64_t tunnel = 0;
  std::uint64_t offset = 0;
  std::uint64_t consumed = 0;
};
static_assert(std::has_unique_object_representations_v<PacketHeader>);

inline std::string packet_of(const PacketHeader& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

/// Throws ProtocolError.
inline PacketHeader header_in(const std::string& packet) {
  PacketHeader header;
  if (packet.size() < sizeof header || packet.size() > sizeof header + packet_bytes)
    throw ProtocolError("it is not the size of a tunnel's packet");
  std::memcpy(&header, packet.data(), sizeof header);
  if (header.version != PacketHeader{}.version || header.kind > PacketHeader::Kind::close)
    throw ProtocolError("it is of another version of the protocol");
  return header;
}

}  // namespace fedring::channels
