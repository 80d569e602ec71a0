#include "tensor/kernels.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/cache.hpp"
#include "tensor/elements.hpp"
#include "tensor/layout.hpp"

// Highway compiles this file once for each instruction set, and picks one at run time. Highway has no
// arithmetic that rounds 16-bit floats correctly, so the loops over those are plain, and the compiler
// vectorises them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::tensor::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
T* as(Out bytes) {
  return reinterpret_cast<T*>(bytes.data());
}

template <class T>
const T* as(In bytes) {
  return reinterpret_cast<const T*>(bytes.data());
}

/// Calls `pass(lanes, index)` on whole vectors and then on the remaining elements one by one.
template <class T, class Pass>
HWY_INLINE void sweep(std::size_t bytes, const Pass& pass) {
  const std::size_t count = bytes / sizeof(T);
  const hn::ScalableTag<T> whole;
  const hn::CappedTag<T, 1> single;
  std::size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) pass(whole, i);
  for (; i < count; ++i) pass(single, i);
}

template <class T>
void scale_as(Out out, In in, T weight) {
  sweep<T>(out.size(), [=](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(hn::Mul(hn::Set(d, weight), hn::LoadU(d, as<T>(in) + i)), d, as<T>(out) + i);
  });
}

template <class T>
void add_scaled_as(Out out, In base, In in, T weight) {
  sweep<T>(out.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto term = hn::Mul(hn::Set(d, weight), hn::LoadU(d, as<T>(in) + i));
    hn::StoreU(hn::Add(hn::LoadU(d, as<T>(base) + i), term), d, as<T>(out) + i);
  });
}

// A streaming store needs an aligned place, so the elements before the first such place go one by one.
template <class T>
bool subtract_as(Out out, In a, In b) {
  const bool streams = out.size() > most_bytes_to_cache;
  if (const std::size_t head = -reinterpret_cast<std::uintptr_t>(out.data()) % HWY_MAX_BYTES;
      streams && head > 0) {
    const bool is_head_finite = subtract_as<T>(out.first(head), a, b);
    return subtract_as<T>(out.subspan(head), a.subspan(head), b.subspan(head)) && is_head_finite;
  }
  bool finite = true;
  sweep<T>(out.size(), [=, &finite](auto d, std::size_t i) HWY_ATTR {
    const auto difference = hn::Sub(hn::LoadU(d, as<T>(a) + i), hn::LoadU(d, as<T>(b) + i));
    if (streams && hn::Lanes(d) > 1) {
      hn::Stream(difference, d, as<T>(out) + i);
    } else {
      hn::StoreU(difference, d, as<T>(out) + i);
    }
    finite &= hn::AllTrue(d, hn::IsFinite(difference));
  });
  if (streams) hwy::FlushStream();
  return finite;
}

template <class T>
bool all_finite_as(In values) {
  bool finite = true;
  sweep<T>(values.size(), [=, &finite](auto d, std::size_t i) HWY_ATTR {
    finite &= hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, as<T>(values) + i)));
  });
  return finite;
}

template <class Half>
void widen_halves(float* out, const std::uint16_t* in, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = Half::widen(in[i]);
}

template <class Half>
void narrow_halves(std::uint16_t* out, const float* in, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = Half::narrow(in[i]);
}

template <class Half>
bool subtract_halves(float* out, const std::uint16_t* a, const std::uint16_t* b, std::size_t count) {
  std::uint32_t infinite = 0;
  for (std::size_t i = 0; i < count; ++i) {
    out[i] = Half::widen(a[i]) - Half::widen(b[i]);
    infinite |= static_cast<std::uint32_t>((~std::bit_cast<std::uint32_t>(out[i]) & 0x7F80'0000U) == 0);
  }
  return infinite == 0;
}

template <class Half>
bool all_finite_halves(const std::uint16_t* values, std::size_t count) {
  std::uint16_t highest = 0;
  for (std::size_t i = 0; i < count; ++i)
    highest = std::max<std::uint16_t>(highest, values[i] & Half::exponent_bits);
  return highest != Half::exponent_bits;
}

/// Floats' magnitudes have the order of their bits, and Inf and NaN come after all others.
template <class Bits, class Widen>
Extent extent_as(In values, Bits infinity, Widen widen) {
  const Bits* numbers = as<Bits>(values);
  Bits highest = 0;
  Bits highest_finite = 0;
  for (std::size_t i = 0, count = values.size() / sizeof(Bits); i < count; ++i) {
    const auto magnitude = static_cast<Bits>(numbers[i] & std::numeric_limits<Bits>::max());
    highest = std::max(highest, magnitude);
    highest_finite =
        std::max(highest_finite, static_cast<Bits>(magnitude & -static_cast<Bits>(magnitude < infinity)));
  }
  return {widen(highest_finite), highest < infinity};
}

Extent extent_of(Dtype dtype, In values) {
  if (dtype == Dtype::f64) {
    return extent_as(values, std::bit_cast<std::int64_t>(std::numeric_limits<double>::infinity()),
                     [](std::int64_t bits) { return std::bit_cast<double>(bits); });
  }
  if (dtype == Dtype::f32) {
    return extent_as(values, std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity()),
                     [](std::int32_t bits) { return std::bit_cast<float>(bits); });
  }
  return dtype == Dtype::f16 ? extent_as(values, std::int16_t{Float16::exponent_bits}, Float16::widen)
                             : extent_as(values, std::int16_t{Bfloat16::exponent_bits}, Bfloat16::widen);
}

/// out = combine(a, b)
template <class Combine>
void map_halves(Dtype dtype, Out out, In a, In b, Combine combine) {
  const auto pass = [=]<class Half>(Half) HWY_ATTR {
    auto* results = as<std::uint16_t>(out);
    const auto* x = as<std::uint16_t>(a);
    const auto* y = as<std::uint16_t>(b);
    for (std::size_t i = 0, count = out.size() / 2; i < count; ++i)
      results[i] = Half::narrow(combine(Half::widen(x[i]), Half::widen(y[i])));
  };
  dtype == Dtype::f16 ? pass(Float16{}) : pass(Bfloat16{});
}

void maximum_of_halves(Dtype dtype, Out out, In a, In b) {
  map_halves(dtype, out, a, b, [](float x, float y) HWY_ATTR { return x < y ? y : x; });
}

void scale(Dtype dtype, Out out, In in, double weight) {
  if (wide(dtype) != dtype)
    return map_halves(dtype, out, in, in,
                      [by = static_cast<float>(weight)](float x, float) HWY_ATTR { return by * x; });
  dtype == Dtype::f64 ? scale_as(out, in, weight) : scale_as(out, in, static_cast<float>(weight));
}

void add_scaled(Dtype dtype, Out out, In base, In in, double weight) {
  if (wide(dtype) != dtype)
    return map_halves(dtype, out, base, in,
                      [by = static_cast<float>(weight)](float x, float y) HWY_ATTR { return x + by * y; });
  dtype == Dtype::f64 ? add_scaled_as(out, base, in, weight)
                      : add_scaled_as(out, base, in, static_cast<float>(weight));
}

void copy_past_cache(Out out, In in) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t lanes = hn::Lanes(d);
  std::size_t i = std::min(-reinterpret_cast<std::uintptr_t>(out.data()) % lanes, out.size());
  std::copy_n(in.data(), i, out.data());
  for (; i + lanes <= out.size(); i += lanes)
    hn::Stream(hn::LoadU(d, as<std::uint8_t>(in) + i), d, as<std::uint8_t>(out) + i);
  std::copy_n(in.data() + i, out.size() - i, out.data() + i);
  hwy::FlushStream();
}

void widen(Dtype dtype, Out out, In in) {
  const auto pass = dtype == Dtype::f16 ? widen_halves<Float16> : widen_halves<Bfloat16>;
  pass(as<float>(out), as<std::uint16_t>(in), in.size() / 2);
}

void narrow(Dtype dtype, Out out, In in) {
  const auto pass = dtype == Dtype::f16 ? narrow_halves<Float16> : narrow_halves<Bfloat16>;
  pass(as<std::uint16_t>(out), as<float>(in), out.size() / 2);
}

bool subtract(Dtype dtype, Out out, In a, In b) {
  if (dtype == Dtype::f64) return subtract_as<double>(out, a, b);
  if (dtype == Dtype::f32) return subtract_as<float>(out, a, b);
  const auto pass = dtype == Dtype::f16 ? subtract_halves<Float16> : subtract_halves<Bfloat16>;
  return pass(as<float>(out), as<std::uint16_t>(a), as<std::uint16_t>(b), a.size() / 2);
}

bool all_finite(Dtype dtype, In values) {
  if (dtype == Dtype::f64) return all_finite_as<double>(values);
  if (dtype == Dtype::f32) return all_finite_as<float>(values);
  const auto pass = dtype == Dtype::f16 ? all_finite_halves<Float16> : all_finite_halves<Bfloat16>;
  return pass(as<std::uint16_t>(values), values.size() / 2);
}

}  // namespace
}  // namespace fedring::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::tensor {
namespace {

HWY_EXPORT(scale);
HWY_EXPORT(add_scaled);
HWY_EXPORT(maximum_of_halves);
HWY_EXPORT(copy_past_cache);
HWY_EXPORT(widen);
HWY_EXPORT(narrow);
HWY_EXPORT(subtract);
HWY_EXPORT(all_finite);
HWY_EXPORT(extent_of);

/// Calls `pass` with `out` as a span of the C++ type.
template <class Pass>
void with_type(Dtype dtype, Out out, const Pass& pass) {
  const auto call = [&]<class T>(T /*type*/) {
    pass(std::span(reinterpret_cast<T*>(out.data()), out.size() / sizeof(T)));
  };
  switch (dtype) {  // clang-format off
    case Dtype::f64: return call(double{});
    case Dtype::f32: return call(float{});
    case Dtype::i64: return call(std::int64_t{});
    case Dtype::i32: return call(std::int32_t{});
    case Dtype::i16: return call(std::int16_t{});
    case Dtype::i8: return call(std::int8_t{});
    case Dtype::u64: return call(std::uint64_t{});
    case Dtype::u32: return call(std::uint32_t{});
    case Dtype::u16: return call(std::uint16_t{});
    default: assert(size_of(dtype) == 1); return call(std::uint8_t{});
  }  // clang-format on
}

template <class Float>
struct Unchanged {
  static Float widen(Float value) { return value; }
  static Float narrow(Float value) { return value; }
};

/// Calls `pass` with a float type's conversions, a number of its stored type and one of its wide type.
template <class Pass>
auto with_float(Dtype dtype, const Pass& pass) {
  if (dtype == Dtype::f64) return pass(Unchanged<double>{}, double{}, double{});
  if (dtype == Dtype::f32) return pass(Unchanged<float>{}, float{}, float{});
  return dtype == Dtype::f16 ? pass(Float16{}, std::uint16_t{}, float{})
                             : pass(Bfloat16{}, std::uint16_t{}, float{});
}

void copy(Out out, In in) {
  if (!in.empty()) std::memmove(out.data(), in.data(), in.size());
}

}  // namespace

void scale(Dtype dtype, Out out, In in, double weight) {
  assert(is_float(dtype) && in.size() == out.size());
  HWY_DYNAMIC_DISPATCH(scale)(dtype, out, in, weight);
}

void add_scaled(Dtype dtype, Out out, In base, In in, double weight) {
  assert(is_float(dtype) && base.size() == out.size() && in.size() == out.size());
  HWY_DYNAMIC_DISPATCH(add_scaled)(dtype, out, base, in, weight);
}

void maximum(Dtype dtype, Out out, In a, In b) {
  assert(a.size() == out.size() && b.size() == out.size());
  if (wide(dtype) != dtype) return HWY_DYNAMIC_DISPATCH(maximum_of_halves)(dtype, out, a, b);
  with_type(dtype, out, [a, b]<class T>(std::span<T> values) {
    const auto* x = reinterpret_cast<const T*>(a.data());
    const auto* y = reinterpret_cast<const T*>(b.data());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::max(x[i], y[i]);
  });
}

void fill_lowest(Dtype dtype, Out out) {
  if (wide(dtype) != dtype) {
    const std::uint16_t lowest =
        dtype == Dtype::f16 ? Float16::narrow(-INFINITY) : Bfloat16::narrow(-INFINITY);
    std::fill_n(reinterpret_cast<std::uint16_t*>(out.data()), out.size() / 2, lowest);
    return;
  }
  with_type(dtype, out, []<class T>(std::span<T> values) {
    using Limits = std::numeric_limits<T>;
    std::ranges::fill(values, Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest());
  });
}

void copy_past_cache(Out out, In in) {
  assert(in.size() == out.size());
  HWY_DYNAMIC_DISPATCH(copy_past_cache)(out, in);
}

void widen(Dtype dtype, Out out, In in) {
  assert(out.size() / size_of(wide(dtype)) == in.size() / size_of(dtype));
  wide(dtype) == dtype ? copy(out, in) : HWY_DYNAMIC_DISPATCH(widen)(dtype, out, in);
}

void narrow(Dtype dtype, Out out, In in) {
  assert(out.size() / size_of(dtype) == in.size() / size_of(wide(dtype)));
  wide(dtype) == dtype ? copy(out, in) : HWY_DYNAMIC_DISPATCH(narrow)(dtype, out, in);
}

bool subtract(Dtype dtype, Out terms, In after, In before) {
  assert(is_float(dtype) && after.size() == before.size());
  assert(terms.size() / size_of(wide(dtype)) == after.size() / size_of(dtype));
  return HWY_DYNAMIC_DISPATCH(subtract)(dtype, terms, after, before);
}

bool buffer_terms(Dtype dtype, Out terms, In after, In before) {
  assert(is_float(dtype));
  return with_float(dtype, [=]<class Type, class Stored, class Wide>(Type, Stored, Wide) {
    bool stays_finite = true;
    for (std::size_t i = 0; i < terms.size() / sizeof(Wide); ++i) {
      const Wide now = Type::widen(reinterpret_cast<const Stored*>(after.data())[i]);
      const Wide old = Type::widen(reinterpret_cast<const Stored*>(before.data())[i]);
      reinterpret_cast<Wide*>(terms.data())[i] = buffer_term(now, old, sizeof(Stored) == 2);
      stays_finite &= !buffer_gains_non_finite(now, old);
    }
    return stays_finite;
  });
}

void next_buffers(Dtype dtype, Out next, In mean, In before) {
  assert(is_float(dtype));
  with_float(dtype, [=]<class Type, class Stored, class Wide>(Type, Stored, Wide) {
    for (std::size_t i = 0; i < mean.size() / sizeof(Wide); ++i) {
      const Wide term = reinterpret_cast<const Wide*>(mean.data())[i];
      const Wide old = Type::widen(reinterpret_cast<const Stored*>(before.data())[i]);
      reinterpret_cast<Stored*>(next.data())[i] = Type::narrow(next_buffer(term, old, sizeof(Stored) == 2));
    }
  });
}

bool all_finite(Dtype dtype, In values) {
  return !is_float(dtype) || HWY_DYNAMIC_DISPATCH(all_finite)(dtype, values);
}

Extent extent_of(Dtype dtype, In values) { return HWY_DYNAMIC_DISPATCH(extent_of)(dtype, values); }

}  // namespace fedring::tensor
#endif
