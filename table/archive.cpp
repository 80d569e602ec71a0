#include "table/archive.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <numeric>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::table {
namespace {

namespace fs = std::filesystem;

/// Each file takes a descriptor for as long as a snapshot lasts.
constexpr std::size_t most_files = 256;
constexpr std::size_t longest_chain = 32;

std::optional<Volume> volume_named(const std::string& name) {
  Volume volume;
  const char* next = name.data();
  for (std::uint64_t* number : {&volume.first, &volume.last, &volume.stamp, &volume.part, &volume.parts}) {
    next = std::find_if(next, name.data() + name.size(), [](char c) { return c >= '0' && c <= '9'; });
    next = std::from_chars(next, name.data() + name.size(), *number).ptr;
  }
  const bool is_valid = volume.first > 0 && volume.first <= volume.last && volume.part < volume.parts &&
                        volume.parts <= job::partition_count;
  return is_valid && volume.name() == name ? std::optional(volume) : std::nullopt;
}

/// The folder's volumes, in the order in which a chain prefers them.
std::vector<Volume> volumes_in(const fs::path& folder) {
  std::vector<Volume> volumes;
  std::error_code missing;
  for (const fs::path& path : fs::directory_iterator(folder, missing)) {
    if (const auto volume = volume_named(path.filename())) volumes.push_back(*volume);
  }
  if (missing && missing != std::errc::no_such_file_or_directory)
    throw InputError(fmt::format("{}: cannot read it: {}", folder.string(), missing.message()));
  std::ranges::sort(volumes, std::greater(), [](const Volume& each) {
    return std::tuple(each.last, each.stamp, ~each.first, each.parts);
  });
  return volumes;
}

/// A recent draft is left alone, as it may belong to a shard that has outlived its coordinator.
void remove_old_drafts(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code gone;
  for (const fs::path& path : fs::directory_iterator(folder, gone)) {
    if (path.extension() == ".draft" && fs::last_write_time(path, gone) < long_ago) fs::remove(path, gone);
  }
}

/// Keeps the first row of each key.
Rows newest_of(std::span<const Bundle> bundles, std::size_t table, bool with_tombstones) {
  const std::vector<std::uint32_t> places = unique(bundles, table).places;
  Rows newest{bundles.front()[table].width};
  std::uint32_t seen = 0;
  auto place = places.begin();
  for (const Bundle& bundle : bundles) {
    const Rows& rows = bundle[table];
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (*place++ < seen) continue;
      ++seen;
      if (with_tombstones || !Usage::of(rows[i]).is_tombstone()) newest.add(rows.keys[i], rows[i].data());
    }
  }
  return newest;
}

}  // namespace

std::string Volume::name() const {
  return fmt::format("rounds-{}-{}.{}.part-{}-of-{}.rows", first, last, stamp, part, parts);
}

std::optional<std::uint64_t> last_round_in(const std::string& name) {
  const std::optional<Volume> volume = volume_named(name);
  return volume ? std::optional(volume->last) : std::nullopt;
}

// A file may be merged away between being listed and being opened.
Snapshot::Snapshot(const fs::path& folder, std::uint64_t round) {
  for (std::vector<Volume> listed = volumes_in(folder);;) {
    try {
      open(folder, listed, round);
      return;
    } catch (const std::runtime_error& error) {
      const std::vector<Volume> before = std::exchange(listed, volumes_in(folder));
      if (listed == before) throw InputError(error.what());
    }
  }
}

void Snapshot::open(const fs::path& folder, const std::vector<Volume>& volumes, std::uint64_t round) {
  links_.clear();
  superseded_.clear();
  label_.reset();
  std::vector<std::uint64_t> awaited;  // For each partition, the round that its next file ends with.
  for (const Volume& volume : volumes) {
    if (volume.last > round) continue;
    awaited.resize(job::partition_count, volume.last);
    Link link{volume};
    for (std::size_t partition = volume.part; partition < awaited.size(); partition += volume.parts) {
      link.partitions[partition] = awaited[partition] == volume.last;
      if (link.partitions[partition]) awaited[partition] = volume.first - 1;
    }
    if (link.partitions.none()) {
      superseded_.push_back(volume);
      continue;
    }
    link.file = std::make_shared<RowFile>(folder / volume.name());
    if (label_.value_or(link.file->label()) != link.file->label())
      throw InputError(fmt::format("{}: it holds the rows of two different runs", folder.string()));
    label_ = link.file->label();
    links_.push_back(std::move(link));
  }
  if (const std::uint64_t gap = awaited.empty() ? 0 : std::ranges::max(awaited); gap > 0) {
    throw InputError(fmt::format("{}: the saved rows are damaged: a file that ends with round {} is missing",
                                 folder.string(), gap));
  }
}

bool Snapshot::has_changes_after(std::uint64_t round) const {
  const auto hides_them = [round](const Link& link) {
    return link.volume.first == 1 && link.volume.last > round;
  };
  return round > 0 && std::ranges::none_of(links_, hides_them);
}

bool Snapshot::follows(std::uint64_t round, std::uint64_t stamp) const {
  const auto ends_there = [&](const Link& link) {
    return link.volume.last == round && link.volume.stamp == stamp;
  };
  return has_changes_after(round) && std::ranges::any_of(links_, ends_there);
}

Bundle Snapshot::read(std::size_t partition, std::uint64_t after) const {
  std::vector<Bundle> newest_first;
  for (const auto& [volume, partitions, file] : links_) {
    if (partitions[partition] && volume.last > after && file->bytes_in(partition) > 0)
      newest_first.push_back(file->read(partition));
  }
  Bundle rows = blank(label_.value().forms, Content::stored);
  for (std::size_t table = 0; !newest_first.empty() && table < rows.size(); ++table)
    rows[table] = newest_of(newest_first, table, after > 0);
  return rows;
}

std::uint64_t Snapshot::Link::bytes_in(const Partitions& wanted) const {
  std::uint64_t bytes = 0;
  for (std::size_t partition = 0; partition < wanted.size(); ++partition)
    bytes += wanted[partition] && partitions[partition] ? file->bytes_in(partition) : 0;
  return bytes;
}

std::uint64_t Snapshot::bytes(std::uint64_t after) const {
  std::uint64_t bytes = 0;
  for (const Link& link : links_) bytes += link.volume.last > after ? link.bytes_in(link.partitions) : 0;
  return bytes;
}

void Archive::add(const Volume& volume, const Label& label, Bundle changes, const Imports& imports) const {
  if (fs::exists(folder_ / volume.name())) return;
  if (fs::create_directories(folder_)) tensor::File(folder_.parent_path(), tensor::File::Mode::read).sync();
  std::vector<Bundle> by_partition =
      split_by_owner(std::move(changes), shards_as_owners(job::partition_count), job::partition_count);
  write_rows(folder_ / volume.name(), label, [&](std::size_t partition) {
    Bundle rows = std::move(by_partition[partition]);
    if (volume.first > 1 || imports.empty() || partition % volume.parts != volume.part) return rows;
    const std::array newest_first{std::move(rows), imports.read(partition)};
    Bundle merged;
    for (std::size_t table = 0; table < label.forms.size(); ++table)
      merged.push_back(newest_of(newest_first, table, false));
    return merged;
  });
  // The volume's rounds have been run again, so older files of those rounds or later ones are out of date.
  for (const Volume& other : volumes_in(folder_)) {
    if (other.last >= volume.first && other.stamp < volume.stamp) fs::remove(folder_ / other.name());
  }
}

void Archive::compact(std::uint64_t round, std::size_t part, std::size_t parts) const {
  const Snapshot snapshot = after(round);
  const Partitions own = partitions_of(part, parts);
  std::uint64_t in_the_first = 0;
  std::uint64_t in_the_rest = 0;
  std::size_t files = 0;
  for (const Snapshot::Link& link : snapshot.links_) {
    files += link.volume.first > 1 && (link.partitions & own).any() ? 1 : 0;
    (link.volume.first == 1 ? in_the_first : in_the_rest) += link.bytes_in(own);
  }
  if (in_the_rest <= in_the_first && files < std::min(longest_chain, most_files / parts)) return;

  const Volume merged{1, snapshot.round(), snapshot.links_.front().volume.stamp, part, parts};
  write_rows(folder_ / merged.name(), snapshot.label().value(),
             [&](std::size_t partition) { return own[partition] ? snapshot.read(partition) : Bundle(); });
  for (const Volume& volume : after(round).superseded_) fs::remove(folder_ / volume.name());
  remove_old_drafts(folder_);
}

void Archive::cut_back(std::uint64_t round) const {
  for (const Volume& volume : volumes_in(folder_)) {
    if (volume.last > round) fs::remove(folder_ / volume.name());
  }
  remove_old_drafts(folder_);
}

}  // namespace fedring::table
