#include "tensor/strided.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "tensor/layout.hpp"

namespace fedring::tensor {
namespace {

template <class Word, class Visit>
void walk(std::byte* at, std::span<const Axis> axes, Visit& visit) {
  const auto [extent, stride] = axes.front();
  for (std::int64_t i = 0; i < extent; ++i) {
    std::byte* place = at + i * stride * static_cast<std::int64_t>(sizeof(Word));
    axes.size() == 1 ? visit(place) : walk<Word>(place, axes.subspan(1), visit);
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
    walk<Word>(tensor.first, tensor.axes(), visit);
  };
  if (size_of(tensor.dtype) == 8) return by_elements_of(std::uint64_t{});
  if (size_of(tensor.dtype) == 4) return by_elements_of(std::uint32_t{});
  if (size_of(tensor.dtype) == 2) return by_elements_of(std::uint16_t{});
  by_elements_of(std::uint8_t{});
}

}  // namespace

std::size_t Strided::bytes() const {
  std::size_t total = size_of(dtype);
  for (const std::uint64_t extent : shape) total *= extent;
  return total;
}

std::vector<Axis> Strided::axes() const {
  std::vector<Axis> joined;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    const Axis axis{static_cast<std::int64_t>(shape[i]), strides[i]};
    if (axis.extent == 1) continue;
    if (!joined.empty() && joined.back().stride == axis.extent * axis.stride) {
      joined.back() = {joined.back().extent * axis.extent, axis.stride};
    } else {
      joined.push_back(axis);
    }
  }
  return joined;
}

bool Strided::packed() const {
  const std::vector<Axis> joined = axes();
  return joined.empty() || (joined.size() == 1 && joined.front().stride == 1);
}

Flat::Flat(std::span<std::byte> bytes, Dtype dtype)
    : first_(bytes.data()), dtype_(dtype), count_(bytes.size() / size_of(dtype)) {}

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
