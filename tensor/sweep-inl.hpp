// The loop that Highway's kernels share. It is included once for each instruction set, after highway.h.
#if defined(FEDRING_TENSOR_SWEEP) == defined(HWY_TARGET_TOGGLE)
#ifdef FEDRING_TENSOR_SWEEP
#undef FEDRING_TENSOR_SWEEP
#else
#define FEDRING_TENSOR_SWEEP
#endif

#include <hwy/highway.h>

#include "tensor/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace fedring::tensor::HWY_NAMESPACE {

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

}  // namespace fedring::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
