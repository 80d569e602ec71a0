#include "uplink/state_files.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <utility>

#include "channels/runtime/random_word.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/format_version.hpp"
#include "tensor/files/file.hpp"
#include "tensor/hash.hpp"
#include "uplink/rewinds.hpp"

namespace fedring::uplink {
namespace {

namespace fs = std::filesystem;
using tensor::Buffer;
using tensor::File;

constexpr std::array<char, 4> file_magic{'f', 's', 't', 'a'};
constexpr std::uint32_t state_version = 1;
constexpr std::string_view round_prefix = "round-";
constexpr std::string_view draft_prefix = "draft-";

struct Header {
  struct Part {
    std::uint64_t bytes = 0;
    std::uint64_t hash = 0;
  };

  std::array<char, 4> magic = file_magic;
  std::uint32_t version = state_version;
  std::uint64_t run = 0;
  std::uint64_t round = 0;
  std::uint64_t mark = 0;
  std::uint64_t part_count = 0;
  std::array<Part, 8> parts{};
  std::uint64_t hash = 0;  // Of the header's bytes before this member.

  [[nodiscard]] std::uint64_t own_hash() const {
    return tensor::hash(std::as_bytes(std::span(this, 1)).first(offsetof(Header, hash)));
  }
};

std::string name_of(roles::Round round, const std::string& kind) {
  return fmt::format("{}{}.{}", round_prefix, round.value, kind);
}

std::optional<std::uint64_t> round_of(const std::string& name, const std::string& kind) {
  if (!name.starts_with(round_prefix)) return std::nullopt;
  roles::Round round;
  std::from_chars(name.data() + round_prefix.size(), name.data() + name.size(), round.value);
  return name_of(round, kind) == name ? std::optional(round.value) : std::nullopt;
}

SavedState read_file(const fs::path& path, roles::Round round, tensor::Pool& memory) {
  const auto require = [&path](bool condition, const char* fault) {
    if (condition) return;
    throw InputError(fmt::format(
        "{}: this saved state is damaged: {}. Put a copy of it back, or remove it to go on without it",
        path.string(), fault));
  };
  const File file(path, File::Mode::read);
  Header header;
  require(file.size() >= sizeof header, "it is truncated");
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  require(header.magic == file_magic, "it does not begin as a state file does");
  require_readable_version(path, header.version, state_version);
  require(header.hash == header.own_hash() && header.part_count <= header.parts.size(),
          "its header does not match its checksum");
  require(header.round == round.value, "it is of another round than its name says");

  SavedState state{{header.run}, round, header.mark};
  std::uint64_t offset = sizeof header;
  for (const auto& [bytes, hash] : std::span(header.parts).first(header.part_count)) {
    require(bytes <= file.size() - offset, "it is truncated");
    const Buffer& part = state.parts.emplace_back(memory.take(bytes));
    file.read(offset, part.bytes());
    require(tensor::hash(part.bytes()) == hash, "it does not match its checksum");
    offset += bytes;
  }
  require(offset == file.size(), "it is too long");
  return state;
}

std::optional<SavedState> read_if_intact(const fs::path& path, roles::Round round, tensor::Pool& memory) {
  try {
    return read_file(path, round, memory);
  } catch (const InputError&) {
    return std::nullopt;  // The job may never need this file. If it does, `read` finds the fault again.
  }
}

}  // namespace

StateFiles::StateFiles(fs::path folder, std::string kind, tensor::Pool memory)
    : folder_(std::move(folder)),
      kind_(std::move(kind)),
      memory_(std::move(memory)),
      draft_(folder_ / fmt::format("{}{}.{}", draft_prefix, channels::random_word(), kind_)) {
  std::error_code missing;
  for (const fs::path& path : fs::directory_iterator(folder_, missing)) {
    if (path.filename().string().starts_with(draft_prefix) && path.extension() == draft_.extension())
      old_drafts_.push_back(path);
  }
  rounds_ = rounds_in(folder_, kind_);
  if (!rounds_.empty()) read_ahead_ = read_if_intact(path_of(*rounds_.rbegin()), *rounds_.rbegin(), memory_);
}

roles::trainer::SavedRounds StateFiles::rounds_in(const fs::path& folder, const std::string& kind) {
  roles::trainer::SavedRounds rounds;
  std::error_code missing;
  for (const fs::path& path : fs::directory_iterator(folder, missing)) {
    if (const auto round = round_of(path.filename(), kind)) rounds.insert({*round});
  }
  return rounds;
}

void StateFiles::follow(const roles::KeptCheckpoints& checkpoints) {
  if (checkpoints.rewinds.empty()) return;
  follow_rewinds(folder_, folder_ / ("rewound-" + kind_), checkpoints,
                 [this](const std::string& name) { return round_of(name, kind_); });
  if (std::exchange(rewinds_, checkpoints.rewinds) == checkpoints.rewinds) return;
  read_ahead_.reset();
  flushed_.clear();
  rounds_ = rounds_in(folder_, kind_);
}

fs::path StateFiles::path_of(roles::Round round) const { return folder_ / name_of(round, kind_); }

SavedState StateFiles::read(roles::Round round, roles::RunId run) {
  std::optional<SavedState> state = std::exchange(read_ahead_, std::nullopt);
  if (!state || state->round != round) state = read_file(path_of(round), round, memory_);
  if (state->run != run) {
    throw InputError(
        fmt::format("{}: this saved state is of another run of the job. To start afresh, move {} away or "
                    "name another folder with --out or FEDRING_OUT",
                    path_of(round).string(), folder_.string()));
  }
  return *std::move(state);
}

void StateFiles::write(const SavedState& state) {
  tensor::make_folder(folder_);
  const File file(draft_, File::Mode::update);
  Header header{.run = state.run.value, .round = state.round.value, .mark = state.mark};
  std::uint64_t offset = sizeof header;
  for (const Buffer& part : state.parts) {
    header.parts.at(header.part_count++) = {part.size(), tensor::hash(part.bytes())};
    file.write(offset, part.bytes());
    offset += part.size();
  }
  header.hash = header.own_hash();
  file.write(0, std::as_bytes(std::span(&header, 1)));
  if (file.size() > offset) file.truncate(offset);
  fs::rename(draft_, path_of(state.round));
  rounds_.insert(state.round);
  flushed_.erase(state.round);
}

roles::StateId StateFiles::map_first_part(roles::Round round, std::size_t bytes) {
  const File file(path_of(round), File::Mode::read);
  auto state =
      std::make_shared<const update::StateParts>(update::StateParts{{file.map(sizeof(Header), bytes)}});
  mapped_.emplace(round, state);
  return state;
}

void StateFiles::flush(roles::Round round) {
  if (!rounds_.contains(round) || !flushed_.insert(round).second) return;
  File(path_of(round), File::Mode::read).sync();
  File(folder_, File::Mode::read).sync();
}

void StateFiles::retain(const roles::trainer::SavedRounds& needed) {
  read_ahead_.reset();
  std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
  for (const fs::path& path : std::exchange(old_drafts_, {})) fs::remove(path);
  for (const roles::Round round : std::exchange(rounds_, needed)) {
    if (needed.contains(round)) continue;
    std::error_code already_gone;
    exists(draft_) || mapped_.contains(round) ? void(fs::remove(path_of(round), already_gone))
                                              : fs::rename(path_of(round), draft_, already_gone);
    flushed_.erase(round);
  }
}

void StateFiles::remove_draft() const { fs::remove(draft_); }

}  // namespace fedring::uplink
