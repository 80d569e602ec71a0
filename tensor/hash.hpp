// XXH3 checksums. They detect accidents, not forgery.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct XXH3_state_s;

namespace fedring::tensor {

std::uint64_t hash(std::span<const std::byte> bytes);

/// Gives the same value as `hash`, for bytes that arrive in pieces.
class Hasher {
 public:
  Hasher();
  void add(std::span<const std::byte> bytes);
  [[nodiscard]] std::uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace fedring::tensor
