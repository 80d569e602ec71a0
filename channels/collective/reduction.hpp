// One member's part in an allreduce, and the arithmetic that the host's back ends do for it.
#pragma once

#include "tensor/device.hpp"
#include "tensor/kernels.hpp"

namespace fedring::channels {

constexpr std::size_t divide_up(std::size_t amount, std::size_t by) { return (amount + by - 1) / by; }

struct Reduction {
  enum class Op : std::uint8_t { sum, max };

  tensor::Buffer input;   ///< Empty if this member contributes nothing.
  tensor::Buffer output;  ///< Does not overlap the input.
  /// Sums multiply the input by this weight before adding, so a mean of 16-bit floats cannot overflow.
  double weight = 1;
  Op op = Op::sum;  ///< Integers are not summed.
  Dtype dtype = Dtype::f32;
  tensor::Marker ready;  ///< For an input on a GPU: the point in the caller's stream where it is filled.
  bool widens = false;   ///< 16-bit floats are summed in fp32. It takes a `WindowedCollective` to do that.

  /// The same reduction over at most `bytes` of the buffers, from `offset` on.
  [[nodiscard]] Reduction slice(std::size_t offset, std::size_t bytes) const;

  /// out = this member's term at `offset`
  void begin(tensor::Out out, std::size_t offset) const;
  /// out = so_far combined with this member's term at `offset`
  void add_own(tensor::Out out, tensor::In so_far, std::size_t offset) const;
  /// out = out combined with another member's term
  void add(tensor::Out out, tensor::In term) const;
};

}  // namespace fedring::channels
