#include "table/export.hpp"

#include <algorithm>
#include <numeric>

#include "tensor/files/safetensors.hpp"

namespace fedring::table {
namespace {

using tensor::Spec;

/// The keys, and then the parts of a stored row in their order.
std::vector<Spec> columns_of(const Form& form, std::uint64_t rows, bool slots) {
  std::vector<Spec> columns{{form.name + ".keys", Dtype::i64, {rows}},
                            {form.name + ".values", Dtype::f32, {rows, form.dim}}};
  if (!slots) return columns;
  for (const std::string& slot : form.slots)
    columns.push_back({form.name + "." + slot, Dtype::f32, {rows, form.dim}});
  columns.push_back({form.name + ".steps", Dtype::i32, {rows}});
  return columns;
}

// Rows are written in order of key within each partition, so that equal tables give equal files.
void write(tensor::SafetensorsWriter& writer, const std::vector<Spec>& columns, const Rows& rows,
           std::uint64_t rows_before) {
  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return rows.keys[i]; });

  std::vector<Key> keys(order.size());
  std::ranges::transform(order, keys.begin(), [&](std::size_t i) { return rows.keys[i]; });
  writer.write(columns.front(), rows_before * sizeof(Key), std::as_bytes(std::span(keys)));

  std::size_t start = 0;
  for (const Spec& column : std::span(columns).subspan(1)) {
    Rows part{column.shape.size() == 1 ? 1 : column.shape.back()};
    for (const std::size_t i : order) part.add(rows.keys[i], &rows[i][start]);
    writer.write(column, rows_before * part.width * sizeof(float), std::as_bytes(std::span(part.words)));
    start += part.width;
  }
}

}  // namespace

std::map<std::string, std::uint64_t> export_tables(const Snapshot& snapshot,
                                                   const std::filesystem::path& file, bool local,
                                                   bool slots) {
  const Forms& forms = snapshot.label().value().forms;
  const auto for_each_piece = [&](const auto& visit) {
    std::map<std::string, std::uint64_t> counts;
    for (std::size_t partition = 0; partition < job::partition_count; ++partition) {
      const Bundle bundle = snapshot.read(partition);
      for (std::size_t table = 0; table < forms.size(); ++table) {
        if (forms[table].local != local) continue;
        visit(forms[table], bundle[table], counts[forms[table].name]);
        counts[forms[table].name] += bundle[table].size();
      }
    }
    return counts;
  };
  const auto counts = for_each_piece([](const Form&, const Rows&, std::uint64_t) {});
  std::vector<Spec> specs;
  for (const Form& form : forms) {
    if (form.local == local)
      std::ranges::copy(columns_of(form, counts.at(form.name), slots), std::back_inserter(specs));
  }

  const tensor::Layout layout(specs);
  const std::filesystem::path draft = file.string() + ".draft";
  std::filesystem::remove(draft);
  tensor::Pool pool;
  tensor::SafetensorsWriter writer(draft, {&layout}, pool);
  writer.write_header();
  auto written = for_each_piece([&](const Form& form, const Rows& rows, std::uint64_t before) {
    write(writer, columns_of(form, 0, slots), rows, before);
  });
  writer.sync();
  std::filesystem::rename(draft, file);
  return written;
}

}  // namespace fedring::table
