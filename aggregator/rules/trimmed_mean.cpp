#include "aggregator/rules/trimmed_mean.hpp"

#include <cassert>

namespace fedring::aggregator {
namespace {

template <class Float>
void order_rows(tensor::Out lower, tensor::Out upper) {
  auto* const low = reinterpret_cast<Float*>(lower.data());
  auto* const high = reinterpret_cast<Float*>(upper.data());
  for (std::size_t i = 0; i < lower.size() / sizeof(Float); ++i) {
    const Float least = std::min(low[i], high[i]);
    high[i] = std::max(low[i], high[i]);
    low[i] = least;
  }
}

}  // namespace

// Batcher's odd-even merge sort compares fixed pairs, so it sorts all of a block's numbers side by side.
TrimmedMean::TrimmedMean(std::size_t terms, std::size_t trimmed) : terms_(terms), trimmed_(trimmed) {
  assert(2 * trimmed < terms);
  for (std::size_t run = 1; run < terms; run *= 2) {
    for (std::size_t gap = run; gap > 0; gap /= 2) {
      for (std::size_t low = gap % run; low + gap < terms; ++low) {
        const bool is_paired = (low - gap % run) / gap % 2 == 0;
        if (is_paired && low / (2 * run) == (low + gap) / (2 * run)) network_.emplace_back(low, low + gap);
      }
    }
  }
}

void TrimmedMean::combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) {
  const Dtype dtype = tensor::wide(block.dtype);
  rows_.resize(terms_ * out.size());
  const auto row = [&](std::size_t term) { return std::span(rows_).subspan(term * out.size(), out.size()); };
  for (std::size_t term = 0; term < terms_; ++term) std::ranges::copy(read(term, block), row(term).begin());
  for (const auto& [low, high] : network_)
    dtype == Dtype::f64 ? order_rows<double>(row(low), row(high)) : order_rows<float>(row(low), row(high));
  const double weight = 1 / static_cast<double>(terms_ - 2 * trimmed_);
  tensor::scale(dtype, out, row(trimmed_), weight);
  for (std::size_t term = trimmed_ + 1; term < terms_ - trimmed_; ++term)
    tensor::add_scaled(dtype, out, out, row(term), weight);
}

}  // namespace fedring::aggregator
