#include "tensor/strided.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "tensor/layout.hpp"

namespace fedring::tensor {
namespace {

/// Calls `visit(place)` for each index of the axes, in row-major order.
template <class Visit>
void walk(std::byte* at, std::span<const Axis> axes, std::int64_t width, const Visit& visit) {
  if (axes.empty()) return visit(at);
  for (std::int64_t i = 0; i < axes.front().extent; ++i)
    walk(at + i * axes.front().stride * width, axes.subspan(1), width, visit);
}

/// Calls `copy(place in the tensor, place when packed, bytes)` for the elements of the last two axes.
///
/// It goes by tiles of 5,000, so that both sides of a transposition stay in the cache. Within a
/// tile the longer side is the inner loop, as a convolution's weights in channels-last have rows of only 9.
template <std::int64_t width, class Packed, class Copy>
void copy_plane(std::byte* first, Packed* packed, Axis rows, Axis columns, Copy copy) {
  const std::int64_t tile_length = std::min<std::int64_t>(columns.extent, 64);
  const std::int64_t tile_height = 5000 / tile_length;
  const auto line = [copy](std::byte* at, std::int64_t step, Packed* flat, std::int64_t flat_step,
                           std::int64_t count) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) copy(at + i * step * width, flat + i * flat_step * width, width);
  };
  for (std::int64_t top = 0; top < rows.extent; top += tile_height) {
    for (std::int64_t left = 0; left < columns.extent; left += tile_length) {
      const std::int64_t height = std::min(tile_height, rows.extent - top);
      const std::int64_t length = std::min(tile_length, columns.extent - left);
      std::byte* at = first + (top * rows.stride + left * columns.stride) * width;
      Packed* flat = packed + (top * columns.extent + left) * width;
      for (std::int64_t i = 0; i < std::min(height, length); ++i) {
        length >= height
            ? line(at + i * rows.stride * width, columns.stride, flat + i * columns.extent * width, 1, length)
            : line(at + i * columns.stride * width, rows.stride, flat + i * width, columns.extent, height);
      }
    }
  }
}

template <class Packed, class Copy>
void copy_all(const Strided& tensor, Packed* packed, Copy copy) {
  if (tensor.bytes() == 0) return;
  if (tensor.packed()) return copy(tensor.first, packed, tensor.bytes());
  std::vector<Axis> axes = tensor.axes();
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0});
  const Axis rows = axes[axes.size() - 2];
  const Axis columns = axes.back();
  const auto by_elements_of = [&]<class Word>(Word /*of a size that the compiler knows*/) {
    constexpr std::int64_t width = sizeof(Word);
    walk(tensor.first, std::span(axes).first(axes.size() - 2), width, [&](std::byte* plane) {
      copy_plane<width>(plane, packed, rows, columns, copy);
      packed += rows.extent * columns.extent * width;
    });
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
  copy_all(in, out.data(),
           [](const std::byte* from, std::byte* to, std::size_t bytes) { std::memcpy(to, from, bytes); });
}

void scatter(const Strided& out, std::span<const std::byte> in) {
  assert(in.size() == out.bytes());
  copy_all(out, in.data(),
           [](std::byte* to, const std::byte* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
}

}  // namespace fedring::tensor
