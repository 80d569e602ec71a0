#include "trainer/model/user_tensors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::trainer {
namespace {

using tensor::Spec;

Spec spec_of(const Tensor& tensor) {
  if (tensor.kind == Kind::local)
    return {.name = tensor.name, .kind = Kind::local, .aliases = tensor.aliases};
  const bool keeps_kind = tensor::is_float(tensor.values.dtype) || tensor.kind != Kind::parameter;
  return {tensor.name,    tensor.values.dtype, tensor.shape, keeps_kind ? tensor.kind : Kind::buffer,
          tensor.aliases, tensor.stored_as};
}

Spec whole_of(Spec spec, const std::optional<TensorShard>& shard) {
  if (!shard || spec.kind == Kind::local) return spec;
  if (spec.shape.empty() || shard->first_row > shard->all_rows ||
      spec.shape.front() > shard->all_rows - shard->first_row)
    throw InputError(
        fmt::format("the shard of tensor {} has rows that the whole tensor lacks", quote(spec.name)));
  spec.shape.front() = shard->all_rows;
  return spec;
}

std::string place_of(std::optional<int> device) {
  return device ? fmt::format("GPU {}", *device) : "the host";
}

}  // namespace

UserTensors::UserTensors(std::vector<Tensor> tensors, job::Tensors tables)
    : tensors_(std::move(tensors)), description_(std::move(tables)) {
  for (const Tensor& tensor : tensors_) {
    index_[tensor.name] = specs_.size();
    const Spec& spec =
        whole_specs_.emplace_back(whole_of(specs_.emplace_back(spec_of(tensor)), tensor.shard));
    description_.push_back({.name = spec.name,
                            .dtype = std::string(tensor::name_of(spec.dtype)),
                            .shape = spec.shape,
                            .kind = std::string(tensor::name_of(spec.kind)),
                            .aliases = spec.aliases,
                            .stored_as = spec.stored_as,
                            .adapter_name = tensor.adapter_name});
    if (!device_ && spec.kind != Kind::local) device_ = tensor.values.device;
  }
  if (const auto fault = job::fault_in(description_)) throw InputError(*fault);
  for (const Spec& spec : specs_) {
    if (spec.kind != Kind::local) std::ignore = values_of(spec.name);
  }
}

bool UserTensors::is_sharded() const {
  return std::ranges::any_of(tensors_,
                             [](const Tensor& each) { return each.shard && each.kind != Kind::local; });
}

tensor::Strided UserTensors::values_of(const std::string& name) const {
  const std::size_t index = index_of(name);
  const Memory& values = tensors_[index].values;
  return view_of(values, specs_[index], values.dtype == specs_[index].dtype, "values");
}

tensor::Strided UserTensors::gradient_of(std::size_t index) const {
  const Memory& gradient = tensors_[index].gradient;
  return view_of(gradient, specs_[index], tensor::wide(gradient.dtype) == tensor::wide(specs_[index].dtype),
                 "gradient values");
}

tensor::Strided UserTensors::view_of(const Memory& memory, const Spec& spec, bool right_type,
                                     const char* what) const {
  const auto refuse = [&](const std::string& fault) {
    throw InputError(fmt::format("tensor {} has {}", quote(spec.name), fault));
  };
  const tensor::Strided view{static_cast<std::byte*>(memory.first), memory.dtype, spec.shape, memory.strides};
  const std::size_t elements = view.bytes() / tensor::size_of(memory.dtype);
  if (memory.count != elements)
    refuse(fmt::format("{} {}, and its shape calls for {}", memory.count, what, elements));
  if (!right_type)
    refuse(fmt::format("{} of type {}, which do not fit the type that it joined with", what,
                       tensor::name_of(memory.dtype)));
  if (!memory.strides.empty() && memory.strides.size() != spec.shape.size())
    refuse(fmt::format("{} with {}, and its shape calls for {}", what,
                       counted(memory.strides.size(), "stride"), spec.shape.size()));
  if (elements > 0 && memory.first == nullptr) refuse(fmt::format("no memory for its {}", what));
  if (elements > 0 && memory.device != device_) {
    refuse(fmt::format("its {} on {}, and the model joined on {}; a trainer has one device", what,
                       place_of(memory.device), place_of(device_)));
  }
  return view;
}

}  // namespace fedring::trainer
