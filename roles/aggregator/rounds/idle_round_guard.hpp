// Finds a job that runs rounds and trains nothing. A round is *idle* if it leaves the model unchanged.
//
// The job is to fail in two cases:
//
//   - No round has ever changed the model, and either no round is left or enough idle rounds have had all
//     expected trainers.
//   - Enough rounds in a row have been idle and have had an outlier.
#pragma once

#include "roles/monitoring/events.hpp"

namespace fedring::roles::aggregator {

class IdleRoundGuard {
 public:
  struct IdleRound {
    std::string cause;
    bool is_last = false;
    bool had_everyone = false;  ///< All expected trainers were members.
  };

  /// `has_trained` is true if a round of an earlier incarnation has changed the model.
  explicit IdleRoundGuard(bool has_trained) : has_trained_(has_trained) {}

  /// A round has changed the model.
  void note_aggregation();
  /// Remembers the last rejection, which the cause of a failure quotes.
  void note(const events::Event& event);
  void note_outlier(const events::Rejected& rejected);

  /// Returns why the job is to fail, if it is to fail. `most` idle rounds are enough.
  std::optional<std::string> count(const IdleRound& round, std::uint64_t most);

 private:
  bool has_trained_;
  std::uint64_t idle_rounds_ = 0;         // With all expected trainers, in this incarnation.
  std::uint64_t rounds_of_outliers_ = 0;  // In a row, and all idle.
  bool has_outlier_ = false;              // In the open round.
  std::string last_rejection_;
};

}  // namespace fedring::roles::aggregator
