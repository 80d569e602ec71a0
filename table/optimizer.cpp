#include "table/optimizer.hpp"

#include "tensor/optimizer_pass.hpp"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "table/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::table::HWY_NAMESPACE {
namespace {

template <class One>
void apply_one(const One& optimizer, std::span<float> numbers, std::span<const float> gradient,
               std::uint64_t step) {
  const auto plane = [&](std::size_t number) -> tensor::Moving {
    if (number * gradient.size() >= numbers.size()) return {};
    const tensor::Out bytes =
        std::as_writable_bytes(numbers.subspan(number * gradient.size(), gradient.size()));
    return {bytes, bytes};
  };
  tensor::optimize_as<float>(optimizer,
                             {Dtype::f32, step, std::as_bytes(gradient), plane(0), {plane(1), plane(2)}});
}

void apply_any(const job::RowOptimizer& optimizer, std::span<float> numbers, std::span<const float> gradient,
               std::uint64_t step) {
  std::visit([&](const auto& each) { apply_one(each, numbers, gradient, step); }, optimizer);
}

}  // namespace
}  // namespace fedring::table::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::table {
namespace {

HWY_EXPORT(apply_any);

}  // namespace

void optimize(const job::RowOptimizer& optimizer, std::span<float> numbers, std::span<const float> gradient,
              std::uint64_t step) {
  HWY_DYNAMIC_DISPATCH(apply_any)(optimizer, numbers, gradient, step);
}

}  // namespace fedring::table
#endif
