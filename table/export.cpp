#include "table/export.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/mp11/algorithm.hpp>
#include <list>
#include <numeric>
#include <set>

#include "diagnostics/error.hpp"
#include "diagnostics/format_version.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/files/safetensors.hpp"

namespace fedring::table {
namespace {

using tensor::Spec;

constexpr std::uint64_t tables_version = 2;
constexpr const char* version_key = "fedring.version";

/// The keys, and then the parts of a stored row in their order.
std::vector<Spec> columns_of(const Form& form, std::uint64_t rows, bool slots) {
  std::vector<Spec> columns{{form.name + ".keys", Dtype::i64, {rows}},
                            {form.name + ".values", Dtype::f32, {rows, form.dim}}};
  if (!slots) return columns;
  for (const std::string& slot : form.slots)
    columns.push_back({form.name + "." + slot, Dtype::f32, {rows, form.dim}});
  columns.push_back({form.name + ".steps", Dtype::i32, {rows}});
  columns.push_back({form.name + ".scores", Dtype::i64, {rows}});
  return columns;
}

/// For each row.
std::size_t words_in(const Spec& column) {
  return column.shape.size() == 1 ? tensor::size_of(column.dtype) / sizeof(float) : column.shape.back();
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
    Rows part{words_in(column)};
    for (const std::size_t i : order) part.add(rows.keys[i], &rows[i][start]);
    writer.write(column, rows_before * part.width * sizeof(float), std::as_bytes(std::span(part.words)));
    start += part.width;
  }
}

// Another job's clock starts anew, so a file has only the round of a row's last update.
void turn_clocks_into_rounds(Rows& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Usage usage = Usage::of(rows[i]);
    Usage{usage.steps, round_at(usage.score)}.put_into(rows[i]);
  }
}

std::map<std::string, std::string> metadata_of(const Schema& schema, bool local) {
  std::map<std::string, std::string> metadata{{version_key, std::to_string(tables_version)}};
  for (std::size_t table = 0; table < schema.size(); ++table) {
    if (schema.forms[table].local != local) continue;
    metadata[schema.forms[table].name + ".seed"] = std::to_string(schema.rules[table].seed);
    metadata[schema.forms[table].name + ".std"] = fmt::format("{}", schema.rules[table].spec.deviation);
  }
  return metadata;
}

/// One table's tensors in a file. The constructor throws InputError unless they fit together.
class TableInFile {
 public:
  TableInFile(const tensor::SafetensorsFile& file, const std::string& name) : file_(file), form_{name} {
    const Spec* values = find(name + ".values");
    if (values == nullptr || values->shape.size() != 2)
      throw InputError(fmt::format("table {} has no values with two axes", quote(name)));
    std::tie(rows_, form_.dim) = std::pair(values->shape[0], values->shape[1]);
    boost::mp11::mp_for_each<job::RowOptimizer>([&](auto optimizer) {
      if constexpr (requires { optimizer.momentum; }) optimizer.momentum = 1;
      const std::vector<std::string> slots = optimizer.moments();
      if (find(name + "." + slots.front()) != nullptr) form_.slots = slots;
    });
    columns_ = columns_of(form_, rows_, !form_.slots.empty() || find(name + ".steps") != nullptr);
    if (columns_.size() > 2 && find(name + ".scores") == nullptr) columns_.pop_back();
    for (const Spec& column : columns_) {
      const Spec* found = find(column.name);
      if (found != nullptr && found->dtype == column.dtype && found->shape == column.shape) continue;
      throw InputError(fmt::format("expected tensor {} to be {} of shape [{}{}]", quote(column.name),
                                   tensor::name_of(column.dtype), rows_,
                                   column.shape.size() == 1 ? "" : fmt::format(", {}", form_.dim)));
    }
  }

  [[nodiscard]] const Form& form() const { return form_; }

  void read_into(TableImport& import) const {
    constexpr std::size_t numbers_at_once = std::size_t{1} << 20U;
    const std::uint64_t at_once = numbers_at_once / (form_.numbers() + Usage::words);
    for (std::uint64_t first = 0; first < rows_; first += at_once) {
      const std::size_t count = std::min(at_once, rows_ - first);
      Rows rows{.width = blank(form_, Content::stored).width, .keys = std::vector<Key>(count)};
      rows.words.resize(count * rows.width);
      file_.read(columns_.front(), first * sizeof(Key), std::as_writable_bytes(std::span(rows.keys)));
      for (std::size_t start = 0; const Spec& column : std::span(columns_).subspan(1)) {
        Rows part{words_in(column)};
        part.words.resize(count * part.width);
        file_.read(column, first * part.width * sizeof(float), std::as_writable_bytes(std::span(part.words)));
        for (std::size_t i = 0; i < count; ++i) std::ranges::copy(part[i], &rows[i][start]);
        start += part.width;
      }
      import.add(rows);
    }
  }

 private:
  [[nodiscard]] const Spec* find(const std::string& name) const {
    const auto& entries = file_.layout().entries();
    const auto found =
        std::ranges::find_if(entries, [&](const auto& entry) { return entry.spec.name == name; });
    return found == entries.end() ? nullptr : &found->spec;
  }

  const tensor::SafetensorsFile& file_;
  Form form_;
  std::uint64_t rows_ = 0;
  std::vector<Spec> columns_;
};

}  // namespace

std::map<std::string, std::uint64_t> import_tables(const std::filesystem::path& file,
                                                   const std::filesystem::path& folder) {
  const auto opened = tensor::SafetensorsFile::open(file);
  if (const auto version = opened.metadata().find(version_key); version != opened.metadata().end())
    require_readable_version(file, std::strtoull(version->second.c_str(), nullptr, 10), tables_version);
  std::list<TableImport> imports;
  std::map<std::string, std::uint64_t> counts;
  try {
    std::set<std::string> names;
    for (const tensor::Layout::Entry& entry : opened.layout().entries()) {
      const std::string& name = entry.spec.name;
      if (name.ends_with(".keys") || name.ends_with(".values")) names.insert(name.substr(0, name.rfind('.')));
    }
    for (const std::string& name : names) {
      const TableInFile table(opened, name);
      table.read_into(imports.emplace_back(folder, table.form()));
      counts[table.form().name] = imports.back().write_draft();
    }
    if (imports.empty()) throw InputError("it has no table; expected the tensors NAME.keys and NAME.values");
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
  for (TableImport& import : imports) import.publish();
  return counts;
}

std::map<std::string, std::uint64_t> export_tables(const Snapshot& snapshot, const Schema& schema,
                                                   const std::filesystem::path& file, bool local,
                                                   bool slots) {
  const Forms& forms = snapshot.label().value().forms;
  const auto for_each_piece = [&](const auto& visit) {
    std::map<std::string, std::uint64_t> counts;
    for (std::size_t partition = 0; partition < job::partition_count; ++partition) {
      Bundle bundle = snapshot.read(partition);
      for (std::size_t table = 0; table < forms.size(); ++table) {
        if (forms[table].local != local) continue;
        if (slots && (schema.size() == 0 || !schema.rules[table].spec.by_frequency))
          turn_clocks_into_rounds(bundle[table]);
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
  tensor::SafetensorsWriter writer(draft, {&layout}, pool, metadata_of(schema, local));
  writer.write_header();
  auto written = for_each_piece([&](const Form& form, const Rows& rows, std::uint64_t before) {
    write(writer, columns_of(form, 0, slots), rows, before);
  });
  writer.sync();
  std::filesystem::rename(draft, file);
  return written;
}

}  // namespace fedring::table
