// Turns Python's arrays into views for the trainer, with no copy. Calls need the GIL, and throw InputError
// with the tensor's name.
#pragma once

#include <nanobind/ndarray.h>

#include "trainer/api/model.hpp"

namespace fedring::python {

namespace nb = nanobind;

/// An array keeps its memory alive.
using Array = nb::ndarray<>;

Array array_of(nb::handle object, const std::string& name);
std::vector<std::uint64_t> shape_of(const Array& array);
/// The array must have the tensor's shape.
Memory memory_of(const Array& array, const Tensor& tensor);
/// Wraps `memory` in a torch.Tensor. The memory must be packed, and have an owner.
nb::object torch_view_of(const Memory& memory, const Tensor& tensor);

}  // namespace fedring::python
