#include "tensor/strided.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <type_traits>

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

// Whether `packed` is const says which way a copy goes.
void copy_run(std::byte* tensor, std::byte* packed, std::size_t bytes) { std::memcpy(packed, tensor, bytes); }
void copy_run(std::byte* tensor, const std::byte* packed, std::size_t bytes) {
  std::memcpy(tensor, packed, bytes);
}

/// A matrix whose elements lie side by side within each row.
template <class Byte>
struct Matrix {
  Byte* first;
  std::int64_t row_bytes;
};

constexpr std::int64_t square = 4;

/// Transposes the square at that row and column of `in`, in vector registers.
template <class Word>
void transpose_square(Matrix<std::byte> out, Matrix<const std::byte> in, std::int64_t row,
                      std::int64_t column) {
  constexpr std::int64_t width = sizeof(Word);
  using Line [[gnu::vector_size(square * width)]] = Word;
  const std::byte* from = in.first + row * in.row_bytes + column * width;
  std::byte* to = out.first + column * out.row_bytes + row * width;
  Line a;
  Line b;
  Line c;
  Line d;
  std::memcpy(&a, from, sizeof a);
  std::memcpy(&b, from + in.row_bytes, sizeof b);
  std::memcpy(&c, from + 2 * in.row_bytes, sizeof c);
  std::memcpy(&d, from + 3 * in.row_bytes, sizeof d);
  const Line upper_left = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Line upper_right = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Line lower_left = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Line lower_right = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  const auto put = [=](std::int64_t i, const Line& line) {
    std::memcpy(to + i * out.row_bytes, &line, sizeof line);
  };
  put(0, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
  put(1, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
  put(2, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
  put(3, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
}

/// `in` has `rows` and `columns`, each at least `square`. The last squares overlap their neighbours.
///
/// The copy goes by tiles, so that both sides stay in the cache. The hardware prefetcher predicts none of
/// these accesses. So the copy of a small matrix, such as a filter of a convolution in channels-last,
/// prefetches the next matrix on the way.
template <class Word>
void transpose(Matrix<std::byte> out, Matrix<const std::byte> in, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t tile = 64;
  constexpr std::int64_t largest_to_prefetch = 128 << 10;
  const std::int64_t bytes = rows * columns * std::int64_t{sizeof(Word)};
  const std::int64_t squares = ((rows + square - 1) / square) * ((columns + square - 1) / square);
  const std::int64_t pace = bytes <= largest_to_prefetch ? bytes / squares : 0;
  std::int64_t ahead = pace > 0 ? bytes : 0;
  for (std::int64_t top = 0; top < rows; top += tile) {
    for (std::int64_t left = 0; left < columns; left += tile) {
      for (std::int64_t row = top; row < std::min(top + tile, rows); row += square) {
        for (std::int64_t column = left; column < std::min(left + tile, columns); column += square) {
          __builtin_prefetch(in.first + ahead, 0, 2);
          __builtin_prefetch(out.first + ahead, 1, 2);
          ahead += pace;
          transpose_square<Word>(out, in, std::min(row, rows - square), std::min(column, columns - square));
        }
      }
    }
  }
}

/// Copies the last two axes of a tensor.
template <class Word, class Packed>
void copy_plane(std::byte* first, Packed* packed, Axis rows, Axis columns) {
  constexpr std::int64_t width = sizeof(Word);
  if (rows.stride != 1 || std::min(rows.extent, columns.extent) < square) {
    for (std::int64_t row = 0; row < rows.extent; ++row) {
      for (std::int64_t column = 0; column < columns.extent; ++column, packed += width)
        copy_run(first + (row * rows.stride + column * columns.stride) * width, packed, width);
    }
  } else if constexpr (std::is_const_v<Packed>) {
    transpose<Word>({first, columns.stride * width}, {packed, columns.extent * width}, rows.extent,
                    columns.extent);
  } else {
    transpose<Word>({packed, columns.extent * width}, {first, columns.stride * width}, columns.extent,
                    rows.extent);
  }
}

template <class Packed>
void copy_all(const Strided& tensor, Packed* packed) {
  if (tensor.bytes() == 0) return;
  if (tensor.packed()) return copy_run(tensor.first, packed, tensor.bytes());
  std::vector<Axis> axes = tensor.axes();
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0});
  const Axis rows = axes[axes.size() - 2];
  const Axis columns = axes.back();
  const auto by_elements_of = [&]<class Word>(Word /*of a size that the compiler knows*/) {
    constexpr std::int64_t width = sizeof(Word);
    walk(tensor.first, std::span(axes).first(axes.size() - 2), width, [&](std::byte* plane) {
      copy_plane<Word>(plane, packed, rows, columns);
      packed += rows.extent * columns.extent * width;
    });
  };
  if (size_of(tensor.dtype) == 8) return by_elements_of(std::uint64_t{});
  if (size_of(tensor.dtype) == 4) return by_elements_of(std::uint32_t{});
  if (size_of(tensor.dtype) == 2) return by_elements_of(std::uint16_t{});
  by_elements_of(std::uint8_t{});
}

/// The range is the end of one row, whole rows, and the start of another row. A row is one index of the first
/// axis.
void visit_blocks(const Strided& tensor, std::uint64_t first, std::uint64_t end,
                  const std::function<void(const Strided&)>& visit) {
  if (first == end) return;
  if (end - first == tensor.elements()) return visit(tensor);
  const std::uint64_t row_length = tensor.elements() / tensor.shape.front();
  const auto start_of = [&](std::uint64_t row) {
    return tensor.first + static_cast<std::int64_t>(row * size_of(tensor.dtype)) * tensor.strides.front();
  };
  const auto visit_within_row = [&](std::uint64_t from, std::uint64_t to) {
    const std::uint64_t row = from / row_length;
    visit_blocks({start_of(row), tensor.dtype, tensor.shape.subspan(1), tensor.strides.subspan(1)},
                 from - row * row_length, to - row * row_length, visit);
  };
  const std::uint64_t first_row = (first + row_length - 1) / row_length;
  const std::uint64_t end_row = end / row_length;
  if (first_row > end_row) return visit_within_row(first, end);
  visit_within_row(first, first_row * row_length);
  if (first_row < end_row) {
    std::vector<std::uint64_t> shape(tensor.shape.begin(), tensor.shape.end());
    shape.front() = end_row - first_row;
    visit({start_of(first_row), tensor.dtype, shape, tensor.strides});
  }
  visit_within_row(end_row * row_length, end);
}

}  // namespace

std::size_t Strided::elements() const {
  std::size_t total = 1;
  for (const std::uint64_t extent : shape) total *= extent;
  return total;
}

std::size_t Strided::bytes() const { return elements() * size_of(dtype); }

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

void for_each_block(const Strided& tensor, std::uint64_t first, std::uint64_t count,
                    const std::function<void(const Strided&, std::uint64_t)>& visit) {
  assert(first + count <= tensor.elements());
  const std::size_t width = size_of(tensor.dtype);
  if (tensor.packed()) return visit(Flat({tensor.first + first * width, count * width}, tensor.dtype), 0);
  std::uint64_t before = 0;
  visit_blocks(tensor, first, first + count, [&](const Strided& block) {
    visit(block, before);
    before += block.elements();
  });
}

void gather(std::span<std::byte> out, const Strided& in) {
  assert(out.size() == in.bytes());
  copy_all(in, out.data());
}

void scatter(const Strided& out, std::span<const std::byte> in) {
  assert(in.size() == out.bytes());
  copy_all(out, in.data());
}

}  // namespace fedring::tensor
