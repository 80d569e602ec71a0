#include "uplink/compressor.hpp"

#include <algorithm>

#include "tensor/copy.hpp"

namespace fedring::uplink {
namespace {

using tensor::Buffer;

/// `before` is empty for a ring's first commit.
void compress(const tensor::Slicing& slicing, const Delta& delta, const Buffer& before, const Buffer& next) {
  for (const tensor::Slice& slice : slicing.live()) {
    const tensor::In mean = delta.mean.bytes().subspan(slice.offset, slice.bytes);
    const tensor::Out encoded = delta.encoded.bytes().subspan(slice.encoded_offset, encoded_bytes_of(slice));
    if (slice.codec == tensor::Codec::raw) {
      tensor::copy(mean, encoded.begin());
      continue;
    }
    const tensor::Out sum = next.bytes().subspan(slice.wide, wide_bytes_of(slice));
    tensor::widen(slice.dtype, sum, mean);
    if (!before.empty())
      tensor::add_scaled(tensor::wide(slice.dtype), sum, sum, before.bytes().subspan(slice.wide, sum.size()),
                         1);
    tensor::encode(slice, encoded, sum);
  }
}

}  // namespace

Compressor::Compressor(channels::Loop& loop, const job::Job& job, ModelMemory& memory)
    : loop_(loop), memory_(memory) {
  auto slicing = std::make_shared<tensor::Slicing>(memory.layout(), cutting_of(job, 0, 1));
  const auto is_encoded = [](const tensor::Slice& slice) { return slice.codec != tensor::Codec::raw; };
  if (std::ranges::any_of(slicing->live(), is_encoded)) slicing_ = std::move(slicing);
}

void Compressor::prepare(const Buffer& mean, const roles::Payload& residual, const Done& done) {
  if (!slicing_) return loop_.post([done, mean] { done(Delta{mean}, {}); });
  const Buffer on_host = mean.on_device() ? memory_.device().staging().take(mean.size()) : mean;
  if (mean.on_device()) memory_.copy(on_host, mean, [] {});
  const Buffer encoded = memory_.take_on_host(slicing_->encoded_bytes());
  const Buffer before = residual.has_value() ? std::any_cast<Buffer>(residual) : Buffer{};
  const Buffer next = make_room();
  loop_.offload([=, slicing = slicing_] { compress(*slicing, {on_host, encoded}, before, next); },
                [=] { done(Delta{mean, encoded}, next); });
}

}  // namespace fedring::uplink
