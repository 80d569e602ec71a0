#include "uplink/rewinds.hpp"

#include <fmt/core.h>

#include <fstream>

#include "diagnostics/format_version.hpp"
#include "tensor/files/file.hpp"

namespace fedring::uplink {
namespace {

namespace fs = std::filesystem;
using Rewinds = std::vector<roles::Rewind>;

constexpr int rewinds_version = 1;
/// This file says which rewinds the folder's files belong to. It has the format's version, and then each
/// rewind's id and round.
constexpr const char* record_name = "rewinds";

Rewinds read_record(const fs::path& path) {
  std::ifstream file(path);
  if (std::uint64_t version = 0; file >> version) require_readable_version(path, version, rewinds_version);
  Rewinds rewinds;
  for (roles::Rewind each; file >> each.id.value >> each.round.value;) rewinds.push_back(each);
  return rewinds;
}

void write_record(const fs::path& path, const Rewinds& rewinds) {
  std::string text = fmt::format("{}\n", rewinds_version);
  for (const auto& [id, round] : rewinds) text += fmt::format("{} {}\n", id.value, round.value);
  tensor::replace_file(path, text);
}

std::string subfolder_for(std::uint64_t round, const Rewinds& rewinds) {
  roles::Incarnation last;
  for (const roles::Rewind& each : rewinds) last = each.round.value < round ? each.id : last;
  return std::to_string(last.value);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

void move_into(const fs::path& folder, const fs::path& file) {
  tensor::make_folder(folder);
  fs::rename(file, folder / file.filename());
}

}  // namespace

void follow_rewinds(const fs::path& folder, const fs::path& set_aside,
                    const roles::KeptCheckpoints& checkpoints, const RoundOfFile& round_of) {
  const Rewinds& wanted = checkpoints.rewinds;
  if (const Rewinds present = read_record(set_aside / record_name); present != wanted) {
    for (const fs::path& file : entries_of(folder)) {
      const std::optional<std::uint64_t> round = round_of(file.filename());
      if (round && subfolder_for(*round, present) != subfolder_for(*round, wanted))
        move_into(set_aside / subfolder_for(*round, present), file);
    }
    tensor::make_folder(set_aside);
    write_record(set_aside / record_name, wanted);
  }
  for (const fs::path& subfolder : entries_of(set_aside)) {
    if (!is_directory(subfolder)) continue;
    for (const fs::path& file : entries_of(subfolder)) {
      const std::optional<std::uint64_t> round = round_of(file.filename());
      if (round && subfolder_for(*round, wanted) == subfolder.filename()) move_into(folder, file);
    }
    if (!wanted.empty() && checkpoints.oldest() > wanted.back().round) remove_all(subfolder);
  }
}

}  // namespace fedring::uplink
