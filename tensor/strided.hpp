// Copies between packed, row-major numbers and tensors that lie otherwise: transposed, sliced or
// channels-last. Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fedring::tensor {

struct Strided {
  std::byte* first = nullptr;
  std::size_t element_bytes = 0;
  std::span<const std::uint64_t> shape;
  std::span<const std::int64_t> strides;  ///< In elements. Empty if it is packed.

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool packed() const;
};

void gather(std::span<std::byte> out, const Strided& in);
void scatter(const Strided& out, std::span<const std::byte> in);

}  // namespace fedring::tensor
