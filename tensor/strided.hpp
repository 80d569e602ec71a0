// Copies between packed, row-major numbers and tensors that lie otherwise: transposed, sliced or
// channels-last. Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/dtype.hpp"

namespace fedring::tensor {

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
};

struct Strided {
  std::byte* first = nullptr;
  Dtype dtype = Dtype::f32;
  std::span<const std::uint64_t> shape;
  std::span<const std::int64_t> strides;  ///< In elements. Empty if the tensor is packed.

  [[nodiscard]] std::size_t elements() const;
  [[nodiscard]] std::size_t bytes() const;
  /// The axes, with those that continue each other joined. That makes the innermost loop as long as it can
  /// be.
  [[nodiscard]] std::vector<Axis> axes() const;
  [[nodiscard]] bool packed() const;
};

/// A flat buffer as a tensor.
class Flat {
 public:
  Flat(std::span<std::byte> bytes, Dtype dtype);
  /// The result is valid for as long as this object lives.
  operator Strided() const { return {first_, dtype_, {&count_, 1}}; }

 private:
  std::byte* first_;
  Dtype dtype_;
  std::uint64_t count_;
};

/// Cuts `count` of the tensor's elements, from `first` on in row-major order, into a few blocks that are
/// tensors themselves. `visit` gets each block in order, with the number of elements in the blocks before it.
void for_each_block(const Strided& tensor, std::uint64_t first, std::uint64_t count,
                    const std::function<void(const Strided& block, std::uint64_t before)>& visit);

void gather(std::span<std::byte> out, const Strided& in);
void scatter(const Strided& out, std::span<const std::byte> in);

}  // namespace fedring::tensor
