#include "trainer/model/packer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <cmath>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::trainer {

using tensor::Buffer;
using tensor::Layout;

namespace {

/// Whether the numbers differ by no more than a few roundings of the largest of them.
template <class Float>
bool are_close(const Buffer& a, const Buffer& b, Float precision) {
  constexpr Float roundings = 16;
  const std::span first(reinterpret_cast<const Float*>(a.bytes().data()), a.size() / sizeof(Float));
  const std::span second(reinterpret_cast<const Float*>(b.bytes().data()), first.size());
  Float largest = 0;
  for (const Float value : second) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(
      first, second, [&](Float x, Float y) { return std::abs(x - y) <= roundings * precision * largest; });
}

bool differ_by_rounding(Dtype dtype, const Buffer& now, const Buffer& before) {
  if (dtype == Dtype::f64) return are_close(now, before, 0x1p-48);
  if (dtype == Dtype::f32) return are_close(now, before, 0x1p-19F);
  if (!tensor::is_float(dtype)) return false;
  const auto widened = [dtype](const Buffer& narrow) {
    Buffer wide = Buffer::unpooled(2 * narrow.size());
    tensor::widen(dtype, wide.bytes(), narrow.bytes());
    return wide;
  };
  return are_close(widened(now), widened(before), dtype == Dtype::f16 ? 0x1p-12F : 0x1p-9F);
}

}  // namespace

Buffer Packer::pack(const Layout& layout, tensor::Pool& pool) {
  Buffer flat = pool.take(layout.bytes());
  for (const auto& [spec, offset, bytes] : layout.entries())
    local_model_.engine->pack(flat.slice(offset, bytes), spec.dtype,
                              local_model_.tensors.values_of(spec.name), 1, 0);
  local_model_.engine->settle();
  return flat;
}

void Packer::unpack(const Layout& layout, const Buffer& flat) {
  for (const auto& [spec, offset, bytes] : layout.entries())
    local_model_.engine->unpack(local_model_.tensors.values_of(spec.name), flat.slice(offset, bytes),
                                spec.dtype);
  local_model_.engine->settle();
}

tensor::Weights Packer::pack() {
  const auto frozen = tensor::Frozen::of(pack(layout_.frozen, local_model_.host_memory));
  frozen_hash_ = frozen.hash;
  return {pack(layout_.live, local_model_.device->memory()), frozen};
}

void Packer::unpack(const tensor::Weights& weights) {
  unpack(layout_.live, weights.live);
  if (frozen_hash_ != weights.frozen.hash) unpack(layout_.frozen, weights.frozen.data);
  frozen_hash_ = weights.frozen.hash;
}

Packer::Delta Packer::delta_since(const Buffer& start, bool with_hash) {
  const Layout& wide = local_model_.formats.delta;
  const Buffer delta = local_model_.device->memory().take(wide.bytes());
  for (std::size_t entry = 0; entry < wide.entries().size(); ++entry) add_delta(delta, entry, start);
  for (const auto& [dtype, kind, offset, bytes] : wide.sections()) {
    if (with_hash && kind == Kind::parameter) local_model_.engine->fingerprint(delta.slice(offset, bytes));
  }
  return settle(delta);
}

void Packer::add_delta(const Buffer& delta, std::size_t entry, const Buffer& start) {
  assert(entry < layout_.live.entries().size());
  const auto& [spec, offset, bytes] = layout_.live.entries()[entry];
  const Layout::Entry& place = local_model_.formats.delta.entries()[entry];
  const Buffer out = delta.slice(place.offset, place.bytes);
  const tensor::Strided values = local_model_.tensors.values_of(spec.name);
  tensor::is_float(spec.dtype)
      ? local_model_.engine->delta(out, values, start.slice(offset, bytes), spec.kind, tag_of(entry))
      : local_model_.engine->pack(out, spec.dtype, values, 1, 0);
}

Packer::Delta Packer::settle(const Buffer& delta) {
  const tensor::Findings findings = local_model_.engine->settle();
  const auto name_of = [&](std::uint32_t tag) {
    return tag > 0 ? std::optional(layout_.live.entries()[tag - 1].spec.name) : std::nullopt;
  };
  return {delta, name_of(findings.non_finite_parameter), name_of(findings.non_finite_buffer),
          findings.fingerprint};
}

// Training nearly always changes the first numbers, so a small piece is checked before the rest.
bool Packer::moves_nothing(const Buffer& delta) {
  constexpr std::size_t first_piece = 4096;
  bool has_parameters = false;
  for (const auto& [dtype, kind, offset, bytes] : local_model_.formats.delta.sections()) {
    if (kind != Kind::parameter) continue;
    has_parameters = true;
    for (const std::uint64_t piece : {std::min(first_piece, bytes), bytes}) {
      local_model_.engine->fingerprint(delta.slice(offset, piece));
      if (local_model_.engine->settle().fingerprint != 0) return false;
    }
  }
  return has_parameters;
}

Buffer Packer::read(const Layout::Entry& entry, Buffer& scratch) {
  if (scratch.size() < entry.bytes) scratch = Buffer::unpooled(entry.bytes);
  Buffer values = scratch.slice(0, entry.bytes);
  local_model_.engine->pack(values, entry.spec.dtype, local_model_.tensors.values_of(entry.spec.name), 1, 0);
  local_model_.engine->settle();
  return values;
}

std::uint64_t Packer::hash_of(const Layout::Entry& entry) {
  Buffer scratch;
  return tensor::hash(read(entry, scratch).bytes());
}

void Packer::undo_rounding(const tensor::Frozen& frozen) {
  Buffer scratch;
  for (const Layout::Entry& entry : layout_.frozen.entries()) {
    const auto& [spec, offset, bytes] = entry;
    if (!local_model_.tensors.all()[local_model_.tensors.index_of(spec.name)].is_merged_into) continue;
    const Buffer now = read(entry, scratch);
    const Buffer exact = frozen.data.slice(offset, bytes);
    if (now.text() == exact.text() || !differ_by_rounding(spec.dtype, now, exact)) continue;
    local_model_.engine->unpack(local_model_.tensors.values_of(spec.name), exact, spec.dtype);
    local_model_.engine->settle();
  }
}

void Packer::require_unchanged(const tensor::Frozen& frozen) {
  Buffer scratch;
  for (const Layout::Entry& entry : layout_.frozen.entries()) {
    const auto& [spec, offset, bytes] = entry;
    if (read(entry, scratch).text() == frozen.data.slice(offset, bytes).text()) continue;
    throw InputError(
        fmt::format("tensor {} is frozen, so it does not travel, and yet it was changed; make it a buffer to "
                    "have it averaged, or local",
                    quote(spec.name)));
  }
}

}  // namespace fedring::trainer
