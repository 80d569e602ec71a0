#include "roles/aggregator/rounds/idle_round_guard.hpp"

#include <fmt/core.h>

#include <cassert>
#include <utility>

namespace fedring::roles::aggregator {

void IdleRoundGuard::note_aggregation() {
  has_trained_ = true;
  has_outlier_ = false;
  rounds_of_outliers_ = 0;
}

void IdleRoundGuard::note(const events::Event& event) {
  if (const auto* rejected = std::get_if<events::Rejected>(&event))
    last_rejection_ = fmt::format("; {} was left out, as {}", rejected->trainer.text(), rejected->cause);
}

// Every site reads why a job has failed. An outlier's own cause has that site's count of samples or the size
// of its delta, so the cause is not quoted.
void IdleRoundGuard::note_outlier(const events::Rejected& rejected) {
  has_outlier_ = true;
  last_rejection_ = fmt::format("; {} was left out as an outlier (outlier_margin)", rejected.trainer.text());
}

std::optional<std::string> IdleRoundGuard::count(const IdleRound& round, std::uint64_t most) {
  assert(most > 0);
  rounds_of_outliers_ = std::exchange(has_outlier_, false) ? rounds_of_outliers_ + 1 : 0;
  if (rounds_of_outliers_ == most)
    return fmt::format("outliers have left the model unchanged for {} rounds{}", most, last_rejection_);
  if (round.had_everyone) ++idle_rounds_;
  const bool is_clear = round.is_last || idle_rounds_ >= most;
  if (has_trained_ || !is_clear) return std::nullopt;
  return fmt::format("no round has changed the model: {}{}", round.cause, last_rejection_);
}

}  // namespace fedring::roles::aggregator
