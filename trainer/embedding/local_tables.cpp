#include "trainer/embedding/local_tables.hpp"

#include <fmt/core.h>

#include <thread>
#include <utility>

#include "channels/runtime/random_word.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "table/folders.hpp"
#include "uplink/rewinds.hpp"

namespace fedring::trainer {
namespace {

using roles::trainer::FetchRows;
using tensor::File;

/// Reads the folder's random identity. The first process to open the folder writes it.
std::string identity_of(const std::filesystem::path& folder) {
  const std::string word = channels::random_word();
  const File file(folder / "identity", File::Mode::update);
  for (int waits = 0; file.size() < word.size(); ++waits) {
    if (file.try_lock() && file.size() < word.size()) {
      file.write(0, std::as_bytes(std::span(word)));
    } else if (waits < 500) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else {
      throw InputError(fmt::format("{}: files there cannot be locked", folder.string()));
    }
  }
  return file.read_text(0, word.size());
}

/// The last round whose rows the owner already has, so that only later files need to be read. 0 to read all.
std::uint64_t known_up_to(const FetchRows& fetch, const table::Snapshot& snapshot) {
  const roles::Round since = fetch.need.since.round;
  const bool follows =
      since && since <= fetch.base_version.round && snapshot.has_changes_after(since.previous().value);
  return follows ? since.previous().value : 0;
}

}  // namespace

LocalTables::LocalTables(std::filesystem::path folder, table::Schema schema)
    : folder_(std::move(folder)), schema_(std::move(schema)) {
  tensor::make_folder(folder_);
  try {
    identity_ = identity_of(folder_);
  } catch (const RunError& error) {
    throw InputError(error.what());
  }
}

void LocalTables::follow(const roles::KeptCheckpoints& checkpoints) const {
  if (!checkpoints.rewinds.empty())
    uplink::follow_rewinds(folder_, folder_ / "rewound", checkpoints, table::last_round_in);
}

// The label of the newest files is checked too. Otherwise a new run would read no file, and then overwrite
// the old run's.
table::Snapshot LocalTables::before(const roles::BaseVersion& base_version) const {
  const table::Label own{base_version.run.value, forms_};
  if (archive_.after(UINT64_MAX).label().value_or(own) != own) {
    throw InputError(
        fmt::format("{}: it holds the local tables of another run. Move it, or set another FEDRING_OUT",
                    folder_.string()));
  }
  return archive_.after(base_version.round.previous().value);
}

table::Imports LocalTables::imports_for(const table::Snapshot& snapshot) const {
  return snapshot.label() ? table::Imports() : table::Imports(table::imports_folder(folder_), schema_, true);
}

job::Partitions LocalTables::first_delivery(const FetchRows& fetch) const {
  const table::Snapshot snapshot = before(fetch.base_version);
  if (!snapshot.label() && fetch.base_version.round.value > 1) {
    std::call_once(warned_, [&] {
      log::warning(
          "{} has no rows, so local tables start afresh in round {}. If this site has trained before, stop "
          "it and set FEDRING_OUT as it was",
          folder_.string(), fetch.base_version.round.value);
    });
  }
  const std::uint64_t bytes = snapshot.bytes(known_up_to(fetch, snapshot)) + imports_for(snapshot).bytes();
  return table::first_delivery(fetch.need.partitions, bytes / job::partition_count);
}

void LocalTables::read(const FetchRows& fetch, const job::Partitions& partitions,
                       table::Bundle& bundle) const {
  const table::Snapshot snapshot = before(fetch.base_version);
  const std::uint64_t after = known_up_to(fetch, snapshot);
  for (std::size_t table = 0; table < forms_.size(); ++table) {
    if (forms_[table].local) bundle[table] = {bundle[table].width, after == 0};
  }
  const table::Imports imports = imports_for(snapshot);
  for (std::size_t partition = 0; partition < partitions.size(); ++partition) {
    if (!partitions[partition]) continue;
    const table::Bundle rows = snapshot.label() ? snapshot.read(partition, after) : imports.read(partition);
    for (std::size_t table = 0; table < rows.size(); ++table) bundle[table].add(rows[table]);
  }
}

// If the previous committer has saved this round already, its file is kept, since that file has all owners'
// rows.
void LocalTables::save(const roles::trainer::GatherRows& gather, table::Bundle& bundle) const {
  table::Bundle local = table::emptied(bundle);
  for (std::size_t table = 0; table < forms_.size(); ++table) {
    if (forms_[table].local) std::swap(local[table], bundle[table]);
  }
  const table::Snapshot snapshot = before(gather.base_version);
  archive_.add({snapshot.round() + 1, gather.base_version.round.value, gather.stamp.value},
               {gather.base_version.run.value, forms_}, std::move(local), imports_for(snapshot));
}

}  // namespace fedring::trainer
