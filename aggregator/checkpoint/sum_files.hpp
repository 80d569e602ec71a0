// The sums that a job has made, each a JSON file in sums/ under the output folder. Calls block.
#pragma once

#include <filesystem>

#include "roles/aggregator/io.hpp"

namespace fedring::aggregator {

class SumFiles {
 public:
  SumFiles(const job::Job& job, const std::filesystem::path& out)
      : folder_(out / "sums"), settings_(job::checkpoint_settings_of(job)) {}

  /// Empty unless a job with these settings has made that sum. Throws InputError if its file is damaged.
  [[nodiscard]] std::optional<roles::aggregator::SumRecord> find(const roles::SumId& id) const;
  /// Returns once the sum would survive a power cut.
  void save(const roles::aggregator::SumRecord& sum) const;
  /// Removes the sums of that round and of all later ones.
  void remove_from(roles::Round first) const;

 private:
  [[nodiscard]] std::filesystem::path file_of(const roles::SumId& id) const;

  std::filesystem::path folder_;
  job::Settings settings_;
};

}  // namespace fedring::aggregator
