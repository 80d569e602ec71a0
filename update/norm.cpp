#include "update/norm.hpp"

#include <array>
#include <numeric>
#include <vector>

namespace fedring::update {
namespace {

/// Each lane has a sum of its own, so the loop is vectorised without changing its result.
template <class Float>
double squares_in(tensor::In bytes) {
  constexpr std::size_t lanes = 8;
  const std::span values(reinterpret_cast<const Float*>(bytes.data()), bytes.size() / sizeof(Float));
  std::array<double, lanes> sums{};
  double* const sum = sums.data();
  std::size_t first = 0;
  for (; first + lanes <= values.size(); first += lanes) {
    for (std::size_t lane = 0; lane < lanes; ++lane)
      sum[lane] += double{values[first + lane]} * values[first + lane];
  }
  for (const double value : values.subspan(first)) sum[0] += value * value;
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

double sum_of_squares(Dtype dtype, tensor::In values) {
  if (dtype == Dtype::f64) return squares_in<double>(values);
  if (dtype == Dtype::f32) return squares_in<float>(values);
  std::vector<std::byte> widened(2 * values.size());
  tensor::widen(dtype, widened, values);
  return squares_in<float>(widened);
}

double sum_of_decoded_squares(const EncodedSection& numbers, tensor::In encoded) {
  const Dtype wide = tensor::wide(numbers.dtype);
  std::vector<std::byte> values(numbers.bytes / tensor::size_of(numbers.dtype) * tensor::size_of(wide));
  decode(numbers, values, encoded);
  return sum_of_squares(wide, values);
}

}  // namespace fedring::update
