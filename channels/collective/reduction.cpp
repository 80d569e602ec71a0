#include "channels/collective/reduction.hpp"

#include <algorithm>

#include "tensor/copy.hpp"

namespace fedring::channels {

Reduction Reduction::slice(std::size_t offset, std::size_t bytes) const {
  Reduction part = *this;
  if (!input.empty()) part.input = input.slice(offset, bytes);
  part.output = output.slice(offset, bytes);
  return part;
}

void Reduction::begin(tensor::Out out, std::size_t offset) const {
  if (op == Op::sum && !input.empty()) {
    tensor::scale(dtype, out, input.bytes().subspan(offset, out.size()), weight);
  } else if (op == Op::sum) {
    std::ranges::fill(out, std::byte{});
  } else if (!input.empty()) {
    tensor::copy(input.bytes().subspan(offset, out.size()), out.begin());
  } else {
    tensor::fill_lowest(dtype, out);
  }
}

void Reduction::add_own(tensor::Out out, tensor::In so_far, std::size_t offset) const {
  if (input.empty()) {
    if (out.data() != so_far.data()) tensor::copy(so_far, out.begin());
    return;
  }
  const tensor::In own = input.bytes().subspan(offset, out.size());
  op == Op::sum ? tensor::add_scaled(dtype, out, so_far, own, weight)
                : tensor::maximum(dtype, out, so_far, own);
}

void Reduction::add(tensor::Out out, tensor::In term) const {
  op == Op::sum ? tensor::add_scaled(dtype, out, out, term, 1) : tensor::maximum(dtype, out, out, term);
}

}  // namespace fedring::channels
