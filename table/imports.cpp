#include "table/imports.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"

namespace fedring::table {
namespace {

namespace fs = std::filesystem;
using tensor::File;

constexpr std::size_t most_pending_bytes = std::size_t{16} << 20U;

// A table's name need not be fit for a file.
fs::path file_for(const std::string& table, const fs::path& folder) {
  return folder / fmt::format("{:016x}{}", tensor::hash(std::as_bytes(std::span(table))), import_ending);
}

File spool_in(const fs::path& folder) {
  tensor::make_folder(folder);
  return {folder, File::Mode::scratch};
}

Form checked(Form form) {
  if (form.dim == 0 || form.dim > job::widest_row) {
    throw InputError(fmt::format("table {} has rows of {}; expected 1 to {}", quote(form.name),
                                 counted(form.dim, "number"), job::widest_row));
  }
  return form;
}

std::optional<std::string> misfit(const Form& imported, const Form& own, bool local) {
  if (own.local != local)
    return own.local ? "is local, so import it at its site, with --site"
                     : "is not local, so import it without --site";
  if (own.dim != imported.dim)
    return fmt::format("has rows of {} in the model, and of {} in the import", own.dim, imported.dim);
  if (imported.slots.empty() || own.slots == imported.slots) return std::nullopt;
  return fmt::format(
      "was imported with the slots {}, which its optimiser does not have; export it without --slots",
      listing(imported.slots));
}

}  // namespace

TableImport::TableImport(const fs::path& folder, Form form, Repeats repeats)
    : path_(file_for(form.name, folder)),
      draft_(fmt::format("{}.{}.new", path_.string(), ::getpid())),
      form_(checked(std::move(form))),
      repeats_(repeats),
      spool_(spool_in(folder)) {}

TableImport::~TableImport() {
  std::error_code missing;
  fs::remove(draft_, missing);
}

void TableImport::add(const Rows& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!is_finite(rows[i].first(form_.numbers())))
      throw InputError(
          fmt::format("table {} has NaN or Inf in the row of key {}", quote(form_.name), rows.keys[i]));
    pending_.add(rows.keys[i], rows[i].data());
    const Usage usage = Usage::of(rows[i]);
    Usage{usage.steps, std::max<std::uint64_t>(usage.score, 1)}.put_into(pending_[pending_.size() - 1]);
    if (pending_.words.size() * sizeof(float) >= most_pending_bytes) spill();
  }
}

void TableImport::add(std::span<const Key> keys, std::span<const float> values) {
  if (values.size() != keys.size() * form_.dim) {
    throw InputError(fmt::format("table {} was given {} for {}; expected {} for each", quote(form_.name),
                                 counted(values.size(), "number"), counted(keys.size(), "key"), form_.dim));
  }
  Rows rows{.width = pending_.width, .keys = {keys.begin(), keys.end()}};
  rows.words.resize(rows.size() * rows.width);
  for (std::size_t i = 0; i < rows.size(); ++i)
    std::ranges::copy(values.subspan(i * form_.dim, form_.dim), rows[i].begin());
  add(rows);
}

void TableImport::spill() {
  Bundle rows(1);
  rows.front() = std::exchange(pending_, Rows{pending_.width});
  const std::vector<Bundle> by_partition =
      split_by_owner(std::move(rows), shards_as_owners(job::partition_count), job::partition_count);
  for (std::size_t partition = 0; partition < by_partition.size(); ++partition) {
    const tensor::Buffer bytes = encode(by_partition[partition]);
    spool_.write(spooled_, bytes.bytes());
    pieces_[partition].push_back({std::exchange(spooled_, spooled_ + bytes.size()), bytes.size()});
  }
}

Rows TableImport::gather(std::size_t partition) const {
  Rows all{pending_.width};
  for (const RowFile::Extent& piece : pieces_[partition]) {
    const tensor::Buffer bytes = tensor::Buffer::unpooled(piece.bytes);
    spool_.read(piece.offset, bytes.bytes());
    all.add(decode({&bytes, 1}, {Rows{all.width}}).front());
  }
  const std::vector<std::uint32_t> places = unique(all.keys).places;
  Rows distinct{all.width};
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (places[i] == distinct.size()) {
      distinct.add(all.keys[i], all[i].data());
    } else if (repeats_ == Repeats::refused) {
      throw InputError(fmt::format("table {} has the key {} twice", quote(form_.name), all.keys[i]));
    }
  }
  return distinct;
}

std::uint64_t TableImport::write_draft() {
  spill();
  std::uint64_t count = 0;
  write_rows(draft_, {0, {form_}}, [&](std::size_t partition) {
    Bundle rows{gather(partition)};
    count += count_rows(rows);
    return rows;
  });
  return count;
}

void TableImport::publish() {
  fs::rename(draft_, path_);
  File(path_.parent_path(), File::Mode::read).sync();
}

Imports::Imports(const fs::path& folder, Schema schema, bool local) : schema_(std::move(schema)) {
  if (!fs::exists(folder)) return;
  std::vector<std::string> names;
  for (const Form& form : schema_.forms) names.push_back(form.name);
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.extension() != import_ending) continue;
    RowFile file(path);
    if (file.label().forms.size() != 1)
      throw InputError(fmt::format("{}: it is not an import", path.string()));
    const Form& imported = file.label().forms.front();
    const std::size_t table = std::ranges::find(names, imported.name) - names.begin();
    const std::optional<std::string> fault =
        table < names.size() ? misfit(imported, schema_.forms[table], local)
        : names.empty()      ? "is imported, and the model has no tables"
                             : "is imported, and the model lacks it; " + suggestion(imported.name, names);
    if (fault) throw InputError(fmt::format("{}: table {} {}", path.string(), quote(imported.name), *fault));
    files_.emplace(table, std::move(file));
  }
}

std::uint64_t Imports::bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, file] : files_) {
    const std::uint64_t widening =
        1 + schema_.forms[table].slots.size() - file.label().forms.front().slots.size();
    for (std::size_t partition = 0; partition < job::partition_count; ++partition)
      bytes += widening * file.bytes_in(partition);
  }
  return bytes;
}

// Slots that were not imported start at 0, and so do the steps that Adam corrects them by. By recency, an
// imported row is older than any that this job updates.
Bundle Imports::read(std::size_t partition) const {
  Bundle bundle = schema_.blank(Content::stored);
  for (const auto& [table, file] : files_) {
    const Form& imported = file.label().forms.front();
    const Rows rows = std::move(file.read(partition).front());
    std::vector<float> row(bundle[table].width);
    bundle[table].reserve(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::ranges::copy(rows[i].first(imported.numbers()), row.begin());
      Usage usage = Usage::of(rows[i]);
      if (imported.slots != schema_.forms[table].slots) usage.steps = 0;
      if (!schema_.rules[table].spec.by_frequency) usage.score = std::min(usage.score, clock_at(1, 0) - 1);
      usage.put_into(row);
      bundle[table].add(rows.keys[i], row.data());
    }
  }
  return bundle;
}

}  // namespace fedring::table
