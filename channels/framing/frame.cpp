#include "channels/framing/frame.hpp"

#include <fmt/core.h>

#include <bit>
#include <span>

#include "job/settings.hpp"
#include "tensor/hash.hpp"

namespace fedring::channels {
namespace {

using job::protocol_version;

constexpr std::array<char, 4> fedring_magic{'f', 'r', 'n', 'g'};

/// The bytes on the wire, little-endian and without padding.
struct Header {
  std::array<char, 4> magic;
  std::uint8_t version;
  Frame::Kind kind;
  Frame::Section section;
  Frame::Encoding encoding;
  std::uint16_t shard;
  std::uint16_t checked;
  std::uint32_t length;
  std::uint64_t job;
  std::uint64_t view;
  std::uint64_t transfer;
  std::uint64_t offset;
  std::uint64_t checksum;
  std::uint64_t header_checksum;
};
static_assert(std::has_unique_object_representations_v<Header> && std::endian::native == std::endian::little);

std::uint64_t checksum_of(const Header& header) {
  return tensor::hash(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, header_checksum)));
}

}  // namespace

std::uint64_t job_tag(std::string_view name) { return tensor::hash(std::as_bytes(std::span(name))); }

FrameBytes encode(const Frame& frame) {
  Header header{.magic = fedring_magic,
                .version = protocol_version,
                .kind = frame.kind,
                .section = frame.section,
                .encoding = frame.encoding,
                .shard = frame.fence.shard,
                .checked = static_cast<std::uint16_t>(frame.checked),
                .length = frame.length,
                .job = frame.fence.job,
                .view = frame.fence.view,
                .transfer = frame.transfer,
                .offset = frame.offset,
                .checksum = frame.checksum};
  header.header_checksum = checksum_of(header);
  return std::bit_cast<FrameBytes>(header);
}

Frame decode(const FrameBytes& bytes) {
  const auto header = std::bit_cast<Header>(bytes);
  if (header.magic != fedring_magic) throw ProtocolError("it does not speak fedring's protocol");
  if (header.version != protocol_version) {
    throw ProtocolError(
        fmt::format("it speaks version {} of the protocol, not {}", header.version, protocol_version));
  }
  if (header.header_checksum != checksum_of(header)) throw ProtocolError("a frame's header is damaged");
  if (header.kind > Frame::Kind::heartbeat || header.section > Frame::Section::rows ||
      header.encoding > Frame::Encoding::topk_int8) {
    throw ProtocolError("a frame is of an unknown kind");
  }
  if (header.kind == Frame::Kind::heartbeat && header.length > 0)
    throw ProtocolError("a heartbeat has a payload");
  if (header.length > (header.kind == Frame::Kind::message ? max_message_bytes : chunk_bytes)) {
    throw ProtocolError(fmt::format("a frame of {} bytes is too long", header.length));
  }
  return {.kind = header.kind,
          .transfer = header.transfer,
          .offset = header.offset,
          .checked = header.checked != 0,
          .section = header.section,
          .encoding = header.encoding,
          .fence = {header.job, header.view, header.shard},
          .length = header.length,
          .checksum = header.checksum};
}

}  // namespace fedring::channels
