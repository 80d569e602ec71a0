// Remembers which data a built-in trainer last trained on, in OUT/state/REALM/INDEX/data. The file has its
// format's version and the hash of the samples.
#pragma once

#include <filesystem>
#include <optional>

#include "job/names.hpp"

namespace fedring::builtin {

class DataRecord {
 public:
  /// Without a `hash`, the record reports no change and writes nothing.
  DataRecord(const std::filesystem::path& out, const job::TrainerId& id, std::optional<std::uint64_t> hash);

  [[nodiscard]] bool has_changed() const {
    return !stored_.empty() && !current_.empty() && stored_ != current_;
  }
  void note_training();

 private:
  std::filesystem::path path_;
  std::string current_;
  std::string stored_;
};

}  // namespace fedring::builtin
