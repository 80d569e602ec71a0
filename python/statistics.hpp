// The types of `fedring._core` for sums and pooled metrics.
#pragma once

#include <nanobind/nanobind.h>

namespace fedring::python {

void define_statistics(nanobind::module_& module);

}  // namespace fedring::python
