#include "trainer/model/formats.hpp"

#include <algorithm>

#include "tensor/buckets.hpp"

namespace fedring::trainer {
namespace {

tensor::Layout gradient_layout(const tensor::Layout& wide, bool compressed) {
  const Dtype usual = compressed ? Dtype::bf16 : Dtype::f32;
  std::vector<tensor::Spec> specs;
  for (const auto& [spec, offset, bytes] : wide.entries()) {
    if (spec.kind == Kind::parameter)
      specs.push_back({spec.name, spec.dtype == Dtype::f32 ? usual : spec.dtype, spec.shape});
  }
  // As the only buffer, the mask comes last in the layout.
  specs.push_back({std::string(Formats::mask_name), usual, {specs.size() + 1}, Kind::buffer});
  return tensor::Layout(std::move(specs));
}

tensor::Packing packing_of(const job::RingSettings& ring, std::uint64_t usual_bytes) {
  if (!ring.small_bytes) return {.most_bytes = ring.bucket_bytes.value_or(usual_bytes)};
  return {.packs = ring.num_packs, .largest_tensor = *ring.small_bytes, .most_tensors = ring.small_group};
}

}  // namespace

// An update is complete before any of it is reduced, so it is cut into buckets only if the job says so.
Formats::Formats(const std::vector<tensor::Spec>& specs, const job::RingSettings& ring)
    : model(specs),
      gradient(gradient_layout(model.live.widened(), ring.compressed)),
      update_buckets(tensor::buckets_of(model.live, packing_of(ring, tensor::Layout::max_bytes))),
      integer_arrays(model.live.integer_arrays()),
      gradient_buckets(
          tensor::buckets_of(gradient, packing_of(ring, job::RingSettings::usual_bucket_bytes))) {
  std::erase_if(update_buckets,
                [](const tensor::Section& bucket) { return !tensor::is_float(bucket.dtype); });
  std::ranges::copy(model.live.counters(), std::back_inserter(update_buckets));
  // The mask is known only at the end of the backward pass. So it gets a bucket of its own, unless there is
  // just one other bucket.
  std::erase_if(gradient_buckets, [](const tensor::Section& bucket) { return bucket.kind == Kind::buffer; });
  const tensor::Section mask_section = gradient.sections().back();
  if (gradient_buckets.size() == 1 && gradient_buckets.front().dtype == mask_section.dtype) {
    gradient_buckets.front().bytes += mask_section.bytes;
  } else {
    gradient_buckets.push_back(mask_section);
  }
}

}  // namespace fedring::trainer
