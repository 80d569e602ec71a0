#include "python/statistics.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "trainer/api/run.hpp"

namespace fedring::python {
namespace {

template <class Number>
using Column = nanobind::ndarray<const Number, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

template <class Prediction>
auto of_columns(PooledMetric (*count)(std::span<const Prediction>, PooledMetric::Classes)) {
  return [count](const Column<Prediction>& predictions, const Column<std::int64_t>& labels) {
    return count({predictions.data(), predictions.size()}, {labels.data(), labels.size()});
  };
}

}  // namespace

void define_statistics(nanobind::module_& module) {
  nanobind::class_<PooledMetric>(module, "PooledMetric")
      .def_static("auc", of_columns(PooledMetric::auc))
      .def_static("average_precision", of_columns(PooledMetric::average_precision))
      .def_static("f1", of_columns(PooledMetric::f1))
      .def_static("macro_f1", of_columns(PooledMetric::macro_f1))
      .def_static("confusion_matrix", of_columns(PooledMetric::confusion_matrix))
      .def("plus",
           [](PooledMetric self, const PooledMetric& other) -> PooledMetric { return self += other; });

  nanobind::class_<Summand>(module, "Summand")
      .def(nanobind::init<std::vector<std::uint64_t>, std::vector<double>, bool>())
      .def_ro("values", &Summand::values)
      .def_ro("is_integer", &Summand::is_integer);
  nanobind::class_<Totals>(module, "Totals")
      .def_ro("sums", &Totals::sums)
      .def_ro("trainers", &Totals::trainers);
}

}  // namespace fedring::python
