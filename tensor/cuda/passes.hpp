// What the one CUDA kernel does to one element. This code also compiles for the host, where it is tested.
#pragma once

#include <array>

#include "tensor/dtype.hpp"
#include "tensor/elements.hpp"

namespace fedring::tensor::cuda {

inline constexpr int most_axes = 6;

/// One of Engine's passes, over one tensor. Addresses are the device's.
struct Pass {
  enum class Op : std::uint8_t { pack, unpack, fill_zero, fill_lowest, fingerprint };

  Op op = Op::pack;
  Dtype flat_type = Dtype::f32;
  Dtype strided_type = Dtype::f32;
  std::uint8_t axes = 0;  ///< 0 if the strided side is packed too.
  std::uint32_t tag = 0;
  double scale = 1;
  std::uint64_t count = 0;
  void* flat = nullptr;
  void* strided = nullptr;
  std::array<std::uint64_t, most_axes> extents{};
  std::array<std::int64_t, most_axes> strides{};
};

/// Laid out as tensor::Findings is.
struct Report {
  unsigned int non_finite;
  unsigned long long fingerprint;
};

/// The kernel's argument: passes that do not depend on each other, so that one launch serves many small
/// tensors. Row y of the grid makes pass y.
struct Launch {
  std::array<Pass, 24> passes;
  Report* report = nullptr;
};
static_assert(sizeof(Launch) <= 4096, "the limit on a kernel's arguments");

inline constexpr const char* kernel_name = "fedring_passes";

namespace element {

template <class T>
FEDRING_ELEMENT T& at(const void* first, std::int64_t index) {
  return static_cast<T*>(const_cast<void*>(first))[index];
}

template <class Float>
FEDRING_ELEMENT Float load(Dtype dtype, const void* first, std::int64_t index) {
  if (dtype == Dtype::f16) return Float16::widen(at<std::uint16_t>(first, index));
  if (dtype == Dtype::bf16) return Bfloat16::widen(at<std::uint16_t>(first, index));
  return at<Float>(first, index);
}

template <class Float>
FEDRING_ELEMENT void store(Dtype dtype, void* first, std::int64_t index, Float value) {
  if (dtype == Dtype::f16) {
    at<std::uint16_t>(first, index) = Float16::narrow(static_cast<float>(value));
  } else if (dtype == Dtype::bf16) {
    at<std::uint16_t>(first, index) = Bfloat16::narrow(static_cast<float>(value));
  } else {
    at<Float>(first, index) = value;
  }
}

/// Calls `use` with a reference to the integer at `index`.
template <class Use>
FEDRING_ELEMENT void with_integer(Dtype dtype, const void* first, std::int64_t index, Use use) {
  switch (dtype) {  // clang-format off
    case Dtype::i64: return use(at<std::int64_t>(first, index));
    case Dtype::u64: return use(at<std::uint64_t>(first, index));
    case Dtype::i32: return use(at<std::int32_t>(first, index));
    case Dtype::u32: return use(at<std::uint32_t>(first, index));
    case Dtype::i16: return use(at<std::int16_t>(first, index));
    case Dtype::u16: return use(at<std::uint16_t>(first, index));
    case Dtype::i8: return use(at<std::int8_t>(first, index));
    default: return use(at<std::uint8_t>(first, index));
  }  // clang-format on
}

FEDRING_ELEMENT std::int64_t strided_index(const Pass& pass, std::uint64_t index) {
  if (pass.axes == 0) return static_cast<std::int64_t>(index);
  std::int64_t place = 0;
  for (int axis = pass.axes - 1; axis >= 0; --axis) {
    place += static_cast<std::int64_t>(index % pass.extents[axis]) * pass.strides[axis];
    index /= pass.extents[axis];
  }
  return place;
}

template <class Float>
FEDRING_ELEMENT void apply_to_float(const Pass& pass, std::int64_t flat, std::int64_t strided,
                                    Report& report) {
  using Op = Pass::Op;
  if (pass.op == Op::unpack)
    return store(pass.strided_type, pass.strided, strided, load<Float>(pass.flat_type, pass.flat, flat));
  if (pass.op == Op::fill_zero) return store<Float>(pass.flat_type, pass.flat, flat, 0);
  if (pass.op == Op::fill_lowest)
    return store(pass.flat_type, pass.flat, flat, -std::numeric_limits<Float>::infinity());

  const auto value = load<Float>(pass.strided_type, pass.strided, strided);
  store(pass.flat_type, pass.flat, flat, static_cast<Float>(pass.scale) * value);
  if (!is_finite(load<Float>(pass.flat_type, pass.flat, flat))) report.non_finite = pass.tag;
}

FEDRING_ELEMENT void apply_to_integer(const Pass& pass, std::int64_t flat, std::int64_t strided) {
  with_integer(pass.flat_type, pass.flat, flat, [&]<class Flat>(Flat& number) {
    if (pass.op == Pass::Op::fill_zero || pass.op == Pass::Op::fill_lowest) {
      number = pass.op == Pass::Op::fill_zero ? Flat{} : std::numeric_limits<Flat>::lowest();
      return;
    }
    with_integer(pass.strided_type, pass.strided, strided, [&]<class Other>(Other& other) {
      if (pass.op == Pass::Op::pack)
        number = static_cast<Flat>(other);  // NOLINT(bugprone-signed-char-misuse)
      if (pass.op == Pass::Op::unpack)
        other = static_cast<Other>(number);  // NOLINT(bugprone-signed-char-misuse)
    });
  });
}

}  // namespace element

FEDRING_ELEMENT void apply(const Pass& pass, std::uint64_t index, Report& report) {
  const auto flat = static_cast<std::int64_t>(index);
  if (pass.op == Pass::Op::fingerprint) {
    report.fingerprint += fingerprint_term(element::at<std::uint32_t>(pass.flat, flat), index);
    return;
  }
  const std::int64_t strided = element::strided_index(pass, index);
  switch (pass.flat_type) {
    case Dtype::f64:
      return element::apply_to_float<double>(pass, flat, strided, report);
    case Dtype::f32:
    case Dtype::f16:
    case Dtype::bf16:
      return element::apply_to_float<float>(pass, flat, strided, report);
    default:
      return element::apply_to_integer(pass, flat, strided);
  }
}

}  // namespace fedring::tensor::cuda
