// The event log, events.jsonl. It has every event of a job, and each round exactly once, however often the
// aggregator restarts.
//
// A round's events go into its checkpoint's manifest first, and are appended to the log only once that
// checkpoint counts. So the manifest is enough to repair the log after a crash.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "roles/protocol/basics.hpp"
#include "tensor/files/log_file.hpp"

namespace fedring::aggregator {

/// How the log stood when a checkpoint was made.
struct EventLogMark {
  std::uint64_t bytes = 0;
  std::vector<std::string> lines;  ///< To be appended once the checkpoint is safe.
};

class EventLog {
 public:
  /// Opens the log and makes it agree with the checkpoint of round `finished`. The log gains the lines that a
  /// crash kept from being appended. It loses a torn last line, and the rounds that will be run again.
  EventLog(const std::filesystem::path& path, roles::Round finished, const EventLogMark& mark);

  /// The lines have no line ends.
  void append(std::span<const std::string> lines);
  [[nodiscard]] std::uint64_t bytes() { return file_.size(); }
  /// The last round that was evaluated, as far as the lines since the checkpoint tell.
  [[nodiscard]] std::optional<roles::Round> evaluated() const { return evaluated_; }
  /// Whether the lines since the checkpoint say that the job has ended.
  [[nodiscard]] bool done() const { return done_; }
  /// Returns once all lines are on the disk. That is at once if no line was added since the last call.
  void sync() { file_.sync(); }

 private:
  tensor::LogFile file_;
  std::optional<roles::Round> evaluated_;
  bool done_ = false;
};

}  // namespace fedring::aggregator
