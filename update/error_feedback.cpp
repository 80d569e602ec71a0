#include "update/error_feedback.hpp"

#include "tensor/copy.hpp"

namespace fedring::update {
namespace {

/// SparseLoCo's value. A number may wait many rounds to be among the largest, and is stale by then.
constexpr double topk_decay = 0.95;

}  // namespace

void ErrorFeedback::apply(const Slice& slice, tensor::In values, tensor::Out encoded, tensor::In before,
                          tensor::Out after) const {
  if (slice.codec == Codec::raw) return static_cast<void>(tensor::copy(values, encoded.begin()));
  const tensor::Out sum = after.subspan(slice.wide, wide_bytes_of(slice));
  tensor::widen(slice.dtype, sum, values);
  const double decay = slice.codec == Codec::topk ? topk_decay : 1;
  if (!before.empty())
    tensor::add_scaled(tensor::wide(slice.dtype), sum, sum, before.subspan(slice.wide, sum.size()), decay);
  encode(slice, encoded, sum);
}

}  // namespace fedring::update
