#include "tensor/kernels.hpp"

#include <cassert>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::tensor::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `pass(lanes, index)` on whole vectors and then on the remaining elements one by one.
template <class Pass>
HWY_INLINE void sweep(std::size_t count, const Pass& pass) {
  const hn::ScalableTag<float> wide;
  const hn::CappedTag<float, 1> single;
  std::size_t i = 0;
  for (; i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) pass(wide, i);
  for (; i < count; ++i) pass(single, i);
}

void scale(float* out, const float* in, float weight, std::size_t count) {
  sweep(count, [=](auto d, std::size_t i)
                   HWY_ATTR { hn::StoreU(hn::Mul(hn::Set(d, weight), hn::LoadU(d, in + i)), d, out + i); });
}

void add_scaled(float* out, const float* base, const float* in, float weight, std::size_t count) {
  sweep(count, [=](auto d, std::size_t i) HWY_ATTR {
    const auto term = hn::Mul(hn::Set(d, weight), hn::LoadU(d, in + i));
    hn::StoreU(hn::Add(hn::LoadU(d, base + i), term), d, out + i);
  });
}

void maximum(float* out, const float* a, const float* b, std::size_t count) {
  sweep(count, [=](auto d, std::size_t i)
                   HWY_ATTR { hn::StoreU(hn::Max(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, out + i); });
}

bool subtract(float* out, const float* a, const float* b, std::size_t count) {
  bool finite = true;
  sweep(count, [=, &finite](auto d, std::size_t i) HWY_ATTR {
    const auto difference = hn::Sub(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
    hn::StoreU(difference, d, out + i);
    finite &= hn::AllTrue(d, hn::IsFinite(difference));
  });
  return finite;
}

bool all_finite(const float* values, std::size_t count) {
  bool finite = true;
  sweep(count, [=, &finite](auto d, std::size_t i)
                   HWY_ATTR { finite &= hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, values + i))); });
  return finite;
}

}  // namespace
}  // namespace fedring::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::tensor {

HWY_EXPORT(scale);
HWY_EXPORT(add_scaled);
HWY_EXPORT(maximum);
HWY_EXPORT(subtract);
HWY_EXPORT(all_finite);

void scale(std::span<float> out, std::span<const float> in, float weight) {
  assert(in.size() == out.size());
  HWY_DYNAMIC_DISPATCH(scale)(out.data(), in.data(), weight, out.size());
}

void add_scaled(std::span<float> out, std::span<const float> base, std::span<const float> in, float weight) {
  assert(base.size() == out.size() && in.size() == out.size());
  HWY_DYNAMIC_DISPATCH(add_scaled)(out.data(), base.data(), in.data(), weight, out.size());
}

void maximum(std::span<float> out, std::span<const float> a, std::span<const float> b) {
  assert(a.size() == out.size() && b.size() == out.size());
  HWY_DYNAMIC_DISPATCH(maximum)(out.data(), a.data(), b.data(), out.size());
}

bool subtract(std::span<float> out, std::span<const float> a, std::span<const float> b) {
  assert(a.size() == out.size() && b.size() == out.size());
  return HWY_DYNAMIC_DISPATCH(subtract)(out.data(), a.data(), b.data(), out.size());
}

bool all_finite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(all_finite)(values.data(), values.size());
}

}  // namespace fedring::tensor
#endif
