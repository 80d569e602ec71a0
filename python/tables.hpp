// The types of `fedring._core` that read a job's saved tables and import rows.
#pragma once

#include <nanobind/nanobind.h>

namespace fedring::python {

void define_tables(nanobind::module_& module);

}  // namespace fedring::python
