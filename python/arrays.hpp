// Python's arrays as views for the trainer, with no copy. Calls need the GIL, and throw InputError with the
// tensor's name.
#pragma once

#include <nanobind/ndarray.h>

#include "trainer/api/model.hpp"

namespace fedring::python {

namespace nb = nanobind;

/// It keeps its memory alive.
using Array = nb::ndarray<>;

Array array_of(nb::handle object, const std::string& name);
std::vector<std::uint64_t> shape_of(const Array& array);
/// The array must have the tensor's shape.
Memory memory_of(const Array& array, const Tensor& tensor);
/// A torch.Tensor of packed memory that has an owner.
nb::object torch_view_of(const Memory& memory, const Tensor& tensor);

}  // namespace fedring::python
