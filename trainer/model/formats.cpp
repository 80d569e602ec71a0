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

// An update is complete before any of it is reduced, so it is cut into buckets only if the job says so.
Formats::Sections sections_of(const tensor::Layout& live, const job::RingSettings& ring) {
  Formats::Sections sections{tensor::buckets_of(live, packing_of(ring, tensor::Layout::max_bytes)),
                             live.integer_arrays()};
  std::erase_if(sections.buckets,
                [](const tensor::Section& bucket) { return !tensor::is_float(bucket.dtype); });
  std::ranges::copy(live.counters(), std::back_inserter(sections.buckets));
  return sections;
}

// Every rank must get the same sections. So two tensors are joined only if no other tensor is between them,
// even one that is empty at this rank.
template <class Predicate>
Formats::Sections sections_where(const tensor::Layout& live, Predicate is_wanted) {
  Formats::Sections sections;
  const std::vector<tensor::Section>* last = nullptr;
  for (const auto& [spec, offset, bytes] : live.entries()) {
    const bool is_array = !tensor::is_float(spec.dtype) && bytes > tensor::size_of(spec.dtype);
    std::vector<tensor::Section>* list = is_array ? &sections.integer_arrays : &sections.buckets;
    if (!is_wanted(spec) || bytes == 0) {
      list = nullptr;
    } else if (list == last && list->back().dtype == spec.dtype && list->back().kind == spec.kind) {
      list->back().bytes += bytes;
    } else {
      list->push_back({spec.dtype, spec.kind, offset, bytes});
    }
    last = list;
  }
  return sections;
}

/// The fragments are those of the whole model, of which a rank may hold only some rows of each tensor.
std::vector<update::FragmentRanges> ranges_by_fragment(const UserTensors& tensors,
                                                       const tensor::Layout& local,
                                                       const tensor::Layout& whole, std::uint64_t fragments) {
  std::vector<update::FragmentRanges> ranges(fragments + 1);
  const update::FragmentRanges all = update::cut_into_fragments(whole, fragments);
  for (std::size_t entry = 0; entry < local.entries().size(); ++entry) {
    const auto& [spec, offset, bytes] = local.entries()[entry];
    if (bytes == 0) continue;
    const std::optional<TensorShard>& shard = tensors.shard_of(spec.name);
    const std::uint64_t first =
        whole.entries()[entry].offset + (shard ? shard->first_row * (bytes / spec.shape.front()) : 0);
    for (const update::FragmentRange& part : update::parts_in(all, first, bytes))
      append(ranges[part.fragment], {offset + part.offset - first, part.bytes, part.fragment});
  }
  return ranges;
}

}  // namespace

Formats::Formats(const UserTensors& tensors, const job::RingSettings& ring, std::uint64_t fragments)
    : model(tensors.specs()),
      whole(tensors.whole_specs()),
      gradient(gradient_layout(model.live.widened(), ring.compressed)),
      all(sections_of(model.live, ring)),
      buffers(sections_where(model.live, [](const tensor::Spec& spec) { return spec.kind == Kind::buffer; })),
      unsharded(
          sections_where(model.live, [&](const tensor::Spec& spec) { return !tensors.shard_of(spec.name); })),
      gradient_buckets(tensor::buckets_of(gradient, packing_of(ring, job::RingSettings::usual_bucket_bytes))),
      ranges(ranges_by_fragment(tensors, model.live, whole.live, fragments)) {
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

Formats::Sections Formats::within(const Sections& sections, std::uint64_t fragment) const {
  const auto cut = [&](const std::vector<tensor::Section>& list) {
    std::vector<tensor::Section> parts;
    for (const auto& [dtype, kind, offset, bytes] : list) {
      for (const update::FragmentRange& part : update::parts_in(ranges_of(fragment), offset, bytes))
        parts.push_back({dtype, kind, part.offset, part.bytes});
    }
    return parts;
  };
  return {cut(sections.buckets), cut(sections.integer_arrays)};
}

}  // namespace fedring::trainer
