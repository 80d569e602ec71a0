#include "python/arrays.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cassert>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct KnownType {
  Code code;
  std::uint8_t bits;
  Dtype dtype;
};

constexpr std::array<KnownType, 13> known_types{{{Code::Float, 64, Dtype::f64},
                                                 {Code::Float, 32, Dtype::f32},
                                                 {Code::Float, 16, Dtype::f16},
                                                 {Code::Bfloat, 16, Dtype::bf16},
                                                 {Code::Int, 64, Dtype::i64},
                                                 {Code::Int, 32, Dtype::i32},
                                                 {Code::Int, 16, Dtype::i16},
                                                 {Code::Int, 8, Dtype::i8},
                                                 {Code::UInt, 64, Dtype::u64},
                                                 {Code::UInt, 32, Dtype::u32},
                                                 {Code::UInt, 16, Dtype::u16},
                                                 {Code::UInt, 8, Dtype::u8},
                                                 {Code::Bool, 8, Dtype::boolean}}};

[[noreturn]] void refuse(const std::string& name, const std::string& fault) {
  throw InputError(fmt::format("tensor {} {}", quote(name), fault));
}

}  // namespace

Array array_of(nb::handle object, const std::string& name) {
  Array array;
  if (!nb::try_cast(object, array, /*convert=*/false) || !array.is_valid()) {
    refuse(name,
           fmt::format("cannot be updated in place: expected a writable array of numbers, and found this {}",
                       nb::inst_name(object).c_str()));
  }
  if (array.device_type() != nb::device::cpu::value && array.device_type() != nb::device::cuda::value &&
      array.device_type() != nb::device::cuda_host::value)
    refuse(name, "is neither on the CPU nor on a CUDA device");
  return array;
}

std::vector<std::uint64_t> shape_of(const Array& array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

Memory memory_of(const Array& array, const Tensor& tensor) {
  if (shape_of(array) != tensor.shape) {
    refuse(tensor.name, fmt::format("has the shape [{}], and joined with [{}]",
                                    fmt::join(shape_of(array), ", "), fmt::join(tensor.shape, ", ")));
  }
  const auto* type = std::ranges::find(known_types, array.dtype(), [](const KnownType& known) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(known.code), known.bits, 1};
  });
  if (type == known_types.end()) {
    refuse(tensor.name,
           "is not of floats, complex numbers, integers or booleans; convert it, or name it in `local`");
  }
  Memory memory(array.data(), type->dtype, array.size(),
                {array.stride_ptr(), array.stride_ptr() + array.ndim()});
  if (array.device_type() == nb::device::cuda::value) memory.device = array.device_id();
  return memory;
}

nb::object torch_view_of(const Memory& memory, const Tensor& tensor) {
  assert(memory.owner != nullptr);
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(memory.owner),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const KnownType& type = *std::ranges::find(known_types, memory.dtype, &KnownType::dtype);
  return nb::cast(nb::ndarray<nb::pytorch>(memory.first, tensor.shape.size(), tensor.shape.data(), owner,
                                           nullptr, {static_cast<std::uint8_t>(type.code), type.bits, 1},
                                           memory.device ? nb::device::cuda::value : nb::device::cpu::value,
                                           memory.device.value_or(0)));
}

}  // namespace fedring::python
