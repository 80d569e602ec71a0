// A read and a write under way, for streams that move the bytes themselves.
#pragma once

#include <array>
#include <utility>

#include "channels/stream.hpp"

namespace fedring::channels {

struct Reading {
  std::span<std::byte> bytes;
  std::size_t least = 0;
  Stream::Done done;
  std::size_t moved = 0;

  [[nodiscard]] std::span<std::byte> room() const { return bytes.subspan(moved); }
  [[nodiscard]] bool satisfied() const { return moved >= least; }
};

struct Writing {
  std::array<std::span<const std::byte>, 2> parts;
  Stream::Done done;
  std::size_t moved = 0;

  /// Empty only when all has gone.
  [[nodiscard]] std::span<const std::byte> next() const {
    return moved < parts[0].size() ? parts[0].subspan(moved) : parts[1].subspan(moved - parts[0].size());
  }
};

/// Calls back, if it is under way. The callback may start the next.
template <class Operation>
void conclude(std::optional<Operation>& operation, const Fault& fault = {}) {
  if (const auto ended = std::exchange(operation, std::nullopt)) ended->done(fault, ended->moved);
}

}  // namespace fedring::channels
