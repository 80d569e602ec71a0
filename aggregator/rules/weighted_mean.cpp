#include "aggregator/rules/weighted_mean.hpp"

namespace fedring::aggregator {

void WeightedMean::combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) {
  using Term = roles::Aggregate::Term;
  const Dtype dtype = tensor::wide(block.dtype);
  const auto weight = block.kind == Kind::buffer ? &Term::share : &Term::weight;
  tensor::scale(dtype, out, read(0, block), terms_.front().*weight);
  for (std::size_t term = 1; term < terms_.size(); ++term)
    tensor::add_scaled(dtype, out, out, read(term, block), terms_[term].*weight);
}

}  // namespace fedring::aggregator
