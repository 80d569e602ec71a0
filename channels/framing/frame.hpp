// The header in front of everything on a tensor connection. docs/internals/protocol.md gives its bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "diagnostics/error.hpp"
#include "update/codec.hpp"

namespace fedring::channels {

/// Tensors travel in pieces of at most this size, which stay in the cache between socket and kernel.
inline constexpr std::size_t chunk_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t max_message_bytes = std::size_t{4} << 20U;

/// What all frames of one connection share. A frame of another job, view or shard is never acted on.
struct Fence {
  std::uint64_t job = 0;
  std::uint64_t view = 0;
  std::uint16_t shard = 0;  ///< The shard that was dialled. On a ring it is 0.

  bool operator==(const Fence&) const = default;
};

/// The number that stands for a job in frames.
std::uint64_t job_tag(std::string_view name);

struct Frame {
  enum class Kind : std::uint8_t {
    message,    ///< Text.
    chunk,      ///< A piece of a tensor, at `offset`.
    partial,    ///< Like a chunk, with only some members' terms summed into it.
    heartbeat,  ///< Has no payload. Its `offset` is the sender's heartbeat period in microseconds.
  };
  enum class Section : std::uint8_t {
    dense,
    rows,  ///< Of embedding tables. These chunks belong to the message that follows them.
  };
  using Encoding = update::Codec;

  Kind kind = Kind::message;
  std::uint64_t transfer = 0;  ///< Identifies the transfer that the frame belongs to.
  std::uint64_t offset = 0;
  bool checked = true;  ///< Whether `checksum` is set.
  Section section = Section::dense;
  Encoding encoding = Encoding::raw;

  // The link fills in the rest.
  Fence fence;
  std::uint32_t length = 0;
  std::uint64_t checksum = 0;

  bool operator==(const Frame&) const = default;
};

using FrameBytes = std::array<std::byte, 64>;

FrameBytes encode(const Frame& frame);
/// Throws ProtocolError.
Frame decode(const FrameBytes& bytes);

}  // namespace fedring::channels
