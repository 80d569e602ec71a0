#include "tensor/strided.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <vector>

namespace fedring::tensor {
namespace {

struct Axis {
  std::int64_t extent;
  std::int64_t step;  // In bytes.
};

/// Axes that continue each other are joined, which makes the innermost loop as long as it can be.
std::vector<Axis> axes_of(const Strided& tensor) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < tensor.strides.size(); ++i) {
    const Axis axis{static_cast<std::int64_t>(tensor.shape[i]),
                    tensor.strides[i] * static_cast<std::int64_t>(tensor.element_bytes)};
    if (axis.extent == 1) continue;
    if (!axes.empty() && axes.back().step == axis.extent * axis.step) {
      axes.back() = {axes.back().extent * axis.extent, axis.step};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

template <class Visit>
void walk(std::byte* at, std::span<const Axis> axes, Visit& visit) {
  const auto [extent, step] = axes.front();
  for (std::int64_t i = 0; i < extent; ++i) {
    axes.size() == 1 ? visit(at + i * step) : walk(at + i * step, axes.subspan(1), visit);
  }
}

/// Calls `copy(place in the tensor, offset when packed, bytes)` for all of it, in row-major order.
template <class Copy>
void copy_all(const Strided& tensor, Copy copy) {
  if (tensor.bytes() == 0) return;
  if (tensor.packed()) return copy(tensor.first, 0, tensor.bytes());
  const auto by_elements_of = [&]<class Word>(Word /*of a size that the compiler knows*/) {
    auto visit = [copy, offset = std::size_t{0}](std::byte* element) mutable {
      copy(element, offset, sizeof(Word));
      offset += sizeof(Word);
    };
    walk(tensor.first, axes_of(tensor), visit);
  };
  if (tensor.element_bytes == 8) return by_elements_of(std::uint64_t{});
  if (tensor.element_bytes == 4) return by_elements_of(std::uint32_t{});
  if (tensor.element_bytes == 2) return by_elements_of(std::uint16_t{});
  by_elements_of(std::uint8_t{});
}

}  // namespace

std::size_t Strided::bytes() const {
  std::size_t total = element_bytes;
  for (const std::uint64_t extent : shape) total *= extent;
  return total;
}

bool Strided::packed() const {
  const std::vector<Axis> axes = axes_of(*this);
  return axes.empty() || (axes.size() == 1 && axes.front().step == static_cast<std::int64_t>(element_bytes));
}

void gather(std::span<std::byte> out, const Strided& in) {
  assert(out.size() == in.bytes());
  copy_all(in, [to = out.data()](const std::byte* from, std::size_t offset, std::size_t bytes) {
    std::memcpy(to + offset, from, bytes);
  });
}

void scatter(const Strided& out, std::span<const std::byte> in) {
  assert(in.size() == out.bytes());
  copy_all(out, [from = in.data()](std::byte* to, std::size_t offset, std::size_t bytes) {
    std::memcpy(to, from + offset, bytes);
  });
}

}  // namespace fedring::tensor
