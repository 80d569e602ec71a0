#include "trainer/packer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;
using tensor::Layout;
using tensor::Spec;

Spec spec_of(const Tensor& tensor) {
  if (tensor.kind == Kind::local)
    return {.name = tensor.name, .kind = Kind::local, .aliases = tensor.aliases};
  const bool steps = tensor::is_float(tensor.values.dtype) || tensor.kind != Kind::parameter;
  return {tensor.name, tensor.values.dtype, tensor.shape, steps ? tensor.kind : Kind::buffer, tensor.aliases};
}

std::vector<Spec> specs_of(const std::vector<Tensor>& tensors) {
  std::vector<Spec> specs(tensors.size());
  std::ranges::transform(tensors, specs.begin(), spec_of);
  return specs;
}

job::Tensors checked_description(const std::vector<Tensor>& tensors) {
  job::Tensors description;
  for (Spec& spec : specs_of(tensors)) {
    description.push_back({.name = std::move(spec.name),
                           .dtype = std::string(tensor::name_of(spec.dtype)),
                           .shape = std::move(spec.shape),
                           .kind = std::string(tensor::name_of(spec.kind)),
                           .aliases = std::move(spec.aliases)});
  }
  if (const auto fault = job::fault_in(description)) throw InputError(*fault);
  return description;
}

tensor::Strided view_of(const Memory& memory, const Spec& spec, bool right_type, const char* what) {
  const tensor::Strided view{static_cast<std::byte*>(memory.first), tensor::size_of(memory.dtype), spec.shape,
                             memory.strides};
  if (const std::size_t elements = view.bytes() / view.element_bytes; memory.count != elements) {
    throw InputError(fmt::format("tensor {} has {} {}, and its shape calls for {}", quote(spec.name),
                                 memory.count, what, elements));
  }
  if (!right_type) {
    throw InputError(fmt::format("tensor {} has {} of type {}, which do not fit the type that it joined with",
                                 quote(spec.name), what, tensor::name_of(memory.dtype)));
  }
  if (!memory.strides.empty() && memory.strides.size() != spec.shape.size()) {
    throw InputError(fmt::format("tensor {} has {} with {}, and its shape calls for {}", quote(spec.name),
                                 what, counted(memory.strides.size(), "stride"), spec.shape.size()));
  }
  return view;
}

}  // namespace

Packer::Packer(std::vector<Tensor> tensors, bool needs_gradients, tensor::Pool& pool)
    : tensors_(std::move(tensors)),
      description_(checked_description(tensors_)),
      formats_(specs_of(tensors_)),
      pool_(pool) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) index_[tensors_[i].name] = i;
  for (const Layout* layout : {&formats_.weights.live, &formats_.weights.frozen}) {
    for (const auto& [spec, offset, bytes] : layout->entries()) values_of(spec);
  }
  if (!needs_gradients) return;
  if (formats_.gradient.entries().size() == 1)
    throw InputError("the ring syncs gradients, and the model has no float parameter");
  for (const auto& [spec, offset, bytes] : formats_.gradient.entries()) {
    if (spec.name != Formats::reach && tensor_of(spec).has_gradient) gradient_of(spec);
  }
}

tensor::Strided Packer::values_of(const Spec& spec) {
  const Memory& values = tensor_of(spec).values;
  return view_of(values, spec, values.dtype == spec.dtype, "values");
}

tensor::Strided Packer::gradient_of(const Spec& spec) {
  const Memory& gradient = tensor_of(spec).gradient;
  return view_of(gradient, spec, tensor::wide(gradient.dtype) == spec.dtype, "gradient values");
}

std::span<std::byte> Packer::scratch(std::size_t bytes) {
  if (scratch_.size() < bytes) scratch_ = Buffer::unpooled(bytes);
  return scratch_.bytes().first(bytes);
}

std::span<const std::byte> Packer::in_order(const tensor::Strided& tensor) {
  if (tensor.packed()) return {tensor.first, tensor.bytes()};
  const std::span<std::byte> copy = scratch(tensor.bytes());
  tensor::gather(copy, tensor);
  return copy;
}

Buffer Packer::pack(const Layout& layout) {
  Buffer flat = pool_.take(layout.bytes());
  for (const auto& [spec, offset, bytes] : layout.entries())
    tensor::gather(flat.bytes().subspan(offset, bytes), values_of(spec));
  return flat;
}

void Packer::unpack(const Layout& layout, const Buffer& flat) {
  for (const auto& [spec, offset, bytes] : layout.entries())
    tensor::scatter(values_of(spec), flat.bytes().subspan(offset, bytes));
}

tensor::Weights Packer::pack_weights() {
  const auto frozen = tensor::Frozen::of(pack(formats_.weights.frozen));
  frozen_hash_ = frozen.hash;
  return {pack(formats_.weights.live), frozen};
}

void Packer::unpack_weights(const tensor::Weights& weights) {
  unpack(formats_.weights.live, weights.live);
  if (frozen_hash_ != weights.frozen.hash) unpack(formats_.weights.frozen, weights.frozen.data);
  frozen_hash_ = weights.frozen.hash;
}

Packer::Change Packer::change_since(const Buffer& start) {
  Change change{pool_.take(formats_.change.bytes())};
  auto place = formats_.change.entries().begin();
  for (const auto& [spec, offset, bytes] : formats_.weights.live.entries()) {
    const tensor::Out out = change.data.bytes().subspan(place->offset, place->bytes);
    ++place;
    if (!tensor::is_float(spec.dtype)) {
      tensor::gather(out, values_of(spec));
      continue;
    }
    const bool is_parameter = spec.kind == Kind::parameter;
    const auto pass = is_parameter ? tensor::subtract : tensor::buffer_terms;
    auto& spoilt = is_parameter ? change.spoilt_parameter : change.spoilt_buffer;
    if (!pass(spec.dtype, out, in_order(values_of(spec)), start.bytes().subspan(offset, bytes)) && !spoilt)
      spoilt = spec.name;
  }
  return change;
}

std::uint64_t Packer::hash_of_parameters(const Change& change) const {
  tensor::Hasher hasher;
  for (const auto& [dtype, kind, offset, bytes] : formats_.change.sections()) {
    if (kind == Kind::parameter) hasher.add(change.data.bytes().subspan(offset, bytes));
  }
  return hasher.value();
}

void Packer::require_unchanged(const tensor::Frozen& frozen) {
  for (const auto& [spec, offset, bytes] : formats_.weights.frozen.entries()) {
    if (tensor::hash(in_order(values_of(spec))) == tensor::hash(frozen.data.bytes().subspan(offset, bytes)))
      continue;
    throw InputError(
        fmt::format("tensor {} is frozen, so it does not travel, and yet it was changed; make it a buffer to "
                    "have it averaged, or local",
                    quote(spec.name)));
  }
}

std::span<float> Packer::reach_in(const Buffer& gradient) const {
  const auto entry =
      std::ranges::find(formats_.gradient.entries(), Formats::reach,
                        [](const Layout::Entry& each) -> std::string_view { return each.spec.name; });
  return gradient.slice(entry->offset, entry->bytes).floats();
}

Buffer Packer::pack_gradient() {
  Buffer flat = pool_.take(formats_.gradient.bytes());
  auto reach = reach_in(flat).begin();
  for (const auto& [spec, offset, bytes] : formats_.gradient.entries()) {
    const bool reached = spec.name != Formats::reach && tensor_of(spec).has_gradient;
    *reach++ = reached ? 1 : 0;
    const tensor::Out out = flat.bytes().subspan(offset, bytes);
    if (reached) {
      tensor::widen(tensor_of(spec).gradient.dtype, out, in_order(gradient_of(spec)));
    } else if (spec.name != Formats::reach) {
      std::ranges::fill(out, std::byte{});
    }
  }
  return flat;
}

bool Packer::is_finite(const Buffer& gradient) const {
  return std::ranges::all_of(formats_.gradient.sections(), [&](const tensor::Section& section) {
    return tensor::all_finite(section.dtype, gradient.bytes().subspan(section.offset, section.bytes));
  });
}

void Packer::unpack_gradient(const Buffer& gradient) {
  auto reach = reach_in(gradient).begin();
  for (const auto& [spec, offset, bytes] : formats_.gradient.entries()) {
    const bool reached = *reach++ > 0;
    if (spec.name == Formats::reach) continue;
    Tensor& tensor = tensor_of(spec);
    tensor.has_gradient = reached;
    if (!reached) continue;
    const tensor::Strided view = gradient_of(spec);
    const bool in_place = view.packed();
    const tensor::Out out = in_place ? tensor::Out(view.first, view.bytes()) : scratch(view.bytes());
    tensor::narrow(tensor.gradient.dtype, out, gradient.bytes().subspan(offset, bytes));
    if (!in_place) tensor::scatter(view, out);
  }
}

}  // namespace fedring::trainer
