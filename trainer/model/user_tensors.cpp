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

std::string place_of(std::optional<int> device) {
  return device ? fmt::format("GPU {}", *device) : "the host";
}

}  // namespace

UserTensors::UserTensors(std::vector<Tensor> tensors, job::Tensors tables)
    : tensors_(std::move(tensors)), description_(std::move(tables)) {
  for (const Tensor& tensor : tensors_) {
    index_[tensor.name] = specs_.size();
    const Spec& spec = specs_.emplace_back(spec_of(tensor));
    description_.push_back({.name = spec.name,
                            .dtype = std::string(tensor::name_of(spec.dtype)),
                            .shape = spec.shape,
                            .kind = std::string(tensor::name_of(spec.kind)),
                            .aliases = spec.aliases,
                            .stored_as = spec.stored_as});
    if (!device_ && spec.kind != Kind::local) device_ = tensor.values.device;
  }
  if (const auto fault = job::fault_in(description_)) throw InputError(*fault);
  for (const Spec& spec : specs_) {
    if (spec.kind != Kind::local) std::ignore = values_of(spec.name);
  }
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
  if (elements > 0 && memory.device != device_) {
    refuse(fmt::format("its {} on {}, and the model joined on {}; a trainer has one device", what,
                       place_of(memory.device), place_of(device_)));
  }
  return view;
}

}  // namespace fedring::trainer
