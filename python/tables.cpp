#include "python/tables.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "trainer/embedding/saved_tables.hpp"

namespace fedring::python {
namespace {

using table::TableImport;
using trainer::SavedTables;

template <class Number>
using HostArray = nanobind::ndarray<Number, nanobind::c_contig, nanobind::device::cpu>;

template <class Number>
nanobind::bytes bytes_of(const std::vector<Number>& numbers) {
  return nanobind::bytes(numbers.data(), std::span(numbers).size_bytes());
}

nanobind::dict tables_in(const SavedTables& saved) {
  nanobind::dict tables;
  for (std::size_t i = 0; i < saved.schema.size(); ++i) {
    const auto& [form, rules] = std::tie(saved.schema.forms[i], saved.schema.rules[i]);
    if (form.local == saved.local)
      tables[form.name.c_str()] = nanobind::make_tuple(form.dim, rules.seed, rules.spec.deviation);
  }
  return tables;
}

nanobind::dict read_partition(const SavedTables& saved, std::size_t partition, std::uint64_t after) {
  const table::Bundle bundle = saved.snapshot.read(partition % job::partition_count, after);
  nanobind::dict tables;
  for (std::size_t i = 0; i < saved.schema.size(); ++i) {
    const table::Form& form = saved.schema.forms[i];
    const table::Rows& rows = bundle[i];
    table::Rows values{form.dim};
    std::vector<table::Key> evicted;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      table::Usage::of(rows[row]).is_tombstone() ? evicted.push_back(rows.keys[row])
                                                 : values.add(rows.keys[row], rows[row].data());
    }
    if (form.local == saved.local)
      tables[form.name.c_str()] =
          nanobind::make_tuple(bytes_of(values.keys), bytes_of(values.words), bytes_of(evicted));
  }
  return tables;
}

nanobind::bytes first_values(const HostArray<const table::Key>& keys, std::size_t dim, std::uint64_t seed,
                             double deviation) {
  const table::Rules rules{{.deviation = deviation}, seed};
  std::vector<float> values(keys.size() * dim);
  for (std::size_t i = 0; i < keys.size(); ++i)
    rules.initialise(keys.data()[i], std::span(values).subspan(i * dim, dim));
  return bytes_of(values);
}

void begin_import(TableImport* self, const std::filesystem::path& out, const std::string& site,
                  const std::string& name, std::size_t dim, bool skips_repeats) {
  new (self) TableImport(trainer::folder_to_import_into(out, site), {name, dim},
                         skips_repeats ? TableImport::Repeats::skipped : TableImport::Repeats::refused);
}

}  // namespace

void define_tables(nanobind::module_& module) {
  using namespace nanobind::literals;
  module.attr("PARTITIONS") = job::partition_count;
  module.def("first_values", first_values);
  nanobind::class_<SavedTables>(module, "SavedTables")
      .def_static("find", SavedTables::find)
      .def_static("open", SavedTables::open)
      .def_ro("job", &SavedTables::job)
      .def_prop_ro("run", [](const SavedTables& self) { return self.snapshot.label().value().run; })
      .def_prop_ro("round", [](const SavedTables& self) { return self.snapshot.round(); })
      .def_prop_ro("stamp", [](const SavedTables& self) { return self.snapshot.stamp(); })
      .def("follows", [](const SavedTables& self, std::uint64_t round,
                         std::uint64_t stamp) { return self.snapshot.follows(round, stamp); })
      .def("tables", tables_in)
      .def("read", read_partition);
  nanobind::class_<TableImport>(module, "TableImport")
      .def("__init__", begin_import, "out"_a, "site"_a, "name"_a, "dim"_a, "skips_repeats"_a)
      .def("add",
           [](TableImport& self, const HostArray<const table::Key>& keys,
              const HostArray<const float>& values) {
             self.add({keys.data(), keys.size()}, {values.data(), values.size()});
           })
      .def("write_draft", &TableImport::write_draft)
      .def("publish", &TableImport::publish);
}

}  // namespace fedring::python
