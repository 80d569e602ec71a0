// A folder of saved rows: the aggregator's checkpoints of its tables, or a site's local tables. Calls block.
// Several threads and processes may use one folder.
//
// A file, or *volume*, has the rows that changed in a range of rounds, so saving costs only what was touched.
// A partition's rows after a round are those of its *chain*: the newest file up to that round, the file that
// ends just before the newest begins, and so on back to round 1. Of files that end with the same round, the
// one with the highest stamp counts, so a process that wakes from an earlier incarnation does no harm.
// Nothing depends on how many writers there were.
#pragma once

#include <memory>

#include "table/imports.hpp"

namespace fedring::table {

/// What a file's name says. The file has the rows that changed in the rounds from `first` to `last`.
struct Volume {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t stamp = 0;  ///< A later writer of the same rounds has a higher one.
  // The file has the partitions that `partitions_of(part, parts)` gives.
  std::uint64_t part = 0;
  std::uint64_t parts = 1;

  [[nodiscard]] std::string name() const;
  bool operator==(const Volume&) const = default;
};

/// The last round that a file of this name has rows of. Empty if the name is not a volume's.
std::optional<std::uint64_t> last_round_in(const std::string& name);

/// The rows as they were after a round. A snapshot's files stay open, whatever becomes of the folder. Calls
/// throw InputError if a file is missing or damaged.
class Snapshot {
 public:
  Snapshot(const std::filesystem::path& folder, std::uint64_t round);

  /// Nothing if there are no files.
  [[nodiscard]] const std::optional<Label>& label() const { return label_; }
  /// The round that the newest file ends with, or 0.
  [[nodiscard]] std::uint64_t round() const { return links_.empty() ? 0 : links_.front().volume.last; }
  /// With the round, the stamp tells these rows from those of the same round before the job went back.
  [[nodiscard]] std::uint64_t stamp() const { return links_.empty() ? 0 : links_.front().volume.stamp; }

  /// Whether the changes after `round` lead here from the snapshot that had this round and stamp.
  [[nodiscard]] bool follows(std::uint64_t round, std::uint64_t stamp) const;
  /// Whether the rows that changed after `round` can be told from older rows. They cannot once a merged file
  /// spans both.
  [[nodiscard]] bool has_changes_after(std::uint64_t round) const;
  /// A partition's rows. With `after`, only those that changed after that round, tombstones included. The
  /// snapshot must have a label.
  [[nodiscard]] Bundle read(std::size_t partition, std::uint64_t after = 0) const;
  /// An upper bound on the bytes that `read` gives for all partitions together.
  [[nodiscard]] std::uint64_t bytes(std::uint64_t after) const;

 private:
  friend class Archive;
  struct Link {
    Volume volume;
    Partitions partitions;  // Those whose chains include this file.
    std::shared_ptr<const RowFile> file;

    [[nodiscard]] std::uint64_t bytes_in(const Partitions& wanted) const;
  };

  void open(const std::filesystem::path& folder, const std::vector<Volume>& volumes, std::uint64_t round);

  std::vector<Link> links_;  // The newest first.
  std::vector<Volume> superseded_;
  std::optional<Label> label_;
};

class Archive {
 public:
  explicit Archive(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] Snapshot after(std::uint64_t round) const { return {folder_, round}; }
  /// Does nothing if that volume is there already. A volume that begins with round 1 also gets the imported
  /// rows that have not changed.
  void add(const Volume& volume, const Label& label, Bundle changes, const Imports& imports = {}) const;
  /// Merges this part's files up to `round`, if they have grown to twice the size of the first file or are
  /// many. It then removes the files that no chain needs. Earlier rounds cannot be read from then on.
  void compact(std::uint64_t round, std::size_t part, std::size_t parts) const;
  /// Removes the files of later rounds.
  void cut_back(std::uint64_t round) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace fedring::table
