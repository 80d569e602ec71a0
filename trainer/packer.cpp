#include "trainer/packer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::trainer {

using tensor::Buffer;
using tensor::Layout;

Buffer Packer::pack(const Layout& layout, tensor::Pool& pool) {
  Buffer flat = pool.take(layout.bytes());
  for (const auto& [spec, offset, bytes] : layout.entries())
    kit_.engine->pack(flat.slice(offset, bytes), spec.dtype, kit_.tensors.values_of(spec.name), 1, 0);
  kit_.engine->settle();
  return flat;
}

void Packer::unpack(const Layout& layout, const Buffer& flat) {
  for (const auto& [spec, offset, bytes] : layout.entries())
    kit_.engine->unpack(kit_.tensors.values_of(spec.name), flat.slice(offset, bytes), spec.dtype);
  kit_.engine->settle();
}

tensor::Weights Packer::pack() {
  const auto frozen = tensor::Frozen::of(pack(layout_.frozen, kit_.host_memory));
  frozen_hash_ = frozen.hash;
  return {pack(layout_.live, kit_.device->memory()), frozen};
}

void Packer::unpack(const tensor::Weights& weights) {
  unpack(layout_.live, weights.live);
  if (frozen_hash_ != weights.frozen.hash) unpack(layout_.frozen, weights.frozen.data);
  frozen_hash_ = weights.frozen.hash;
}

Packer::Change Packer::change_since(const Buffer& start, bool with_hash) {
  const Layout& wide = kit_.formats.change;
  const Buffer change = kit_.device->memory().take(wide.bytes());
  for (std::size_t entry = 0; entry < wide.entries().size(); ++entry) add_change(change, entry, start);
  for (const auto& [dtype, kind, offset, bytes] : wide.sections()) {
    if (with_hash && kind == Kind::parameter) kit_.engine->fingerprint(change.slice(offset, bytes));
  }
  return settle(change);
}

void Packer::add_change(const Buffer& change, std::size_t entry, const Buffer& start) {
  const auto& [spec, offset, bytes] = layout_.live.entries()[entry];
  const Layout::Entry& place = kit_.formats.change.entries()[entry];
  const Buffer out = change.slice(place.offset, place.bytes);
  const tensor::Strided values = kit_.tensors.values_of(spec.name);
  tensor::is_float(spec.dtype)
      ? kit_.engine->change(out, values, start.slice(offset, bytes), spec.kind, tag_of(entry))
      : kit_.engine->pack(out, spec.dtype, values, 1, 0);
}

Packer::Change Packer::settle(const Buffer& change) {
  const tensor::Findings findings = kit_.engine->settle();
  const auto name_of = [&](std::uint32_t tag) {
    return tag > 0 ? std::optional(layout_.live.entries()[tag - 1].spec.name) : std::nullopt;
  };
  return {change, name_of(findings.spoilt_parameter), name_of(findings.spoilt_buffer), findings.fingerprint};
}

void Packer::require_unchanged(const tensor::Frozen& frozen) {
  Buffer scratch;
  for (const auto& [spec, offset, bytes] : layout_.frozen.entries()) {
    if (scratch.size() < bytes) scratch = Buffer::unpooled(bytes);
    kit_.engine->pack(scratch.slice(0, bytes), spec.dtype, kit_.tensors.values_of(spec.name), 1, 0);
    kit_.engine->settle();
    if (scratch.slice(0, bytes).text() == frozen.data.slice(offset, bytes).text()) continue;
    throw InputError(
        fmt::format("tensor {} is frozen, so it does not travel, and yet it was changed; make it a buffer to "
                    "have it averaged, or local",
                    quote(spec.name)));
  }
}

}  // namespace fedring::trainer
