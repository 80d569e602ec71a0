// What a site has saved of one kind, in a file for each round: FOLDER/round-N.KIND.
//
// A file is written as a *draft* under another name and then renamed, so `kill -9` leaves the file whole or
// absent. A file that is no longer needed is reused as the draft, since writing over cached pages is several
// times as fast as filling new ones. docs/internals/protocol.md has the format.
//
// Calls block. One thread at a time may make them.
#pragma once

#include <filesystem>
#include <map>

#include "roles/trainer/retention.hpp"
#include "update/update.hpp"

namespace fedring::uplink {

struct SavedState {
  roles::RunId run;
  roles::Round round;
  std::uint64_t mark = 0;  ///< A number that the owner keeps with the parts.
  std::vector<tensor::Buffer> parts;
};

class StateFiles {
 public:
  /// Reads the newest file ahead of time, so that a ring need not wait for a joiner's disk. What is
  /// read goes into `memory`.
  StateFiles(std::filesystem::path folder, std::string kind, tensor::Pool memory = tensor::Pool(0));

  /// The rounds that have a file of that kind in the folder.
  static roles::trainer::SavedRounds rounds_in(const std::filesystem::path& folder, const std::string& kind);

  [[nodiscard]] std::filesystem::path path_of(roles::Round round) const;
  [[nodiscard]] const roles::trainer::SavedRounds& rounds() const { return rounds_; }

  /// Sets aside the files of rounds that a rewind has undone, and takes back those that count again.
  void follow(const roles::KeptCheckpoints& checkpoints);
  /// Throws InputError if that round's file is damaged, of a later format or of another run.
  SavedState read(roles::Round round, roles::RunId run);
  /// Returns once the state would survive the end of this process.
  void write(const SavedState& state);
  /// The first part of that round's file, which has `bytes`. It takes no memory until it is read.
  roles::StateId map_first_part(roles::Round round, std::size_t bytes);
  /// Returns once that round's file would survive a power cut.
  void flush(roles::Round round);
  /// Removes all files but the `needed` ones.
  void retain(const roles::trainer::SavedRounds& needed);
  /// Frees the space that was kept for the next `write`.
  void remove_draft() const;

 private:
  std::filesystem::path folder_;
  std::string kind_;
  tensor::Pool memory_;
  std::filesystem::path draft_;
  // A process that has been replaced may linger, so each process removes only files that it has found or
  // made.
  roles::trainer::SavedRounds rounds_;
  roles::trainer::SavedRounds flushed_;
  std::vector<std::filesystem::path> old_drafts_;
  // A file that is mapped must not be written over, so it cannot serve as the draft.
  std::multimap<roles::Round, std::weak_ptr<const update::StateParts>> mapped_;
  std::optional<SavedState> read_ahead_;
  std::vector<roles::Rewind> rewinds_;  // Those of the last call of `follow`.
};

}  // namespace fedring::uplink
