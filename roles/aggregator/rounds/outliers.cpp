#include "roles/aggregator/rounds/outliers.hpp"

#include <fmt/core.h>

#include <tuple>
#include <utility>

namespace fedring::roles::aggregator {
namespace {

/// A site that has not counted yet has this many times the margin for its samples, and so for its steps.
constexpr double first_commit_allowance = 100;
/// With no other commit in its round, a delta up to this size passes. The model may have started at 0.
constexpr double ordinary_delta = 1;

/// One measure of each commit. A zero says nothing of the usual size, and is left out.
class Sizes {
 public:
  template <class Measure>
  Sizes(const Commits& commits, Measure measure) {
    for (const auto& [ring, commit] : commits) {
      if (const double size = measure(commit); size > 0 && !commit.summary.shares.empty())
        sorted_.push_back(size);
    }
    std::ranges::sort(sorted_);
  }

  /// The upper median of the other commits' sizes, which half of them reach. Returns 0 if there is no other
  /// commit.
  [[nodiscard]] double median_beside(double own) const {
    if (sorted_.size() < 2) return 0;
    const std::size_t middle = (sorted_.size() - 1) / 2;
    return sorted_[middle] < own ? sorted_[middle] : sorted_[middle + 1];
  }

 private:
  std::vector<double> sorted_;
};

double samples_of(const CountedCommit& commit) { return static_cast<double>(commit.summary.samples()); }

}  // namespace

class OutlierGuard::Peers {
 public:
  explicit Peers(const Commits& commits)
      : samples(commits, samples_of),
        parameters(commits, [](const CountedCommit& each) { return each.magnitudes.parameters; }),
        buffers(commits, [](const CountedCommit& each) { return each.magnitudes.buffers; }),
        rows(commits, [](const CountedCommit& each) { return each.magnitudes.rows; }) {}

  Sizes samples;
  Sizes parameters;
  Sizes buffers;
  Sizes rows;
};

std::vector<events::Rejected> OutlierGuard::leave_out_outliers(Commits& commits, Round round) const {
  const Peers peers(commits);
  std::vector<events::Rejected> rejections;
  for (auto& [ring, commit] : commits) {
    const auto cause = commit.summary.shares.empty() ? std::nullopt : objection(commit, peers);
    if (!cause) continue;
    for (const Share& share : std::exchange(commit.summary.shares, {}))
      rejections.push_back({share.trainer, share.trainer.realm, round, *cause});
  }
  return rejections;
}

std::size_t OutlierGuard::count_passing(const Commits& commits) const {
  const Peers peers(commits);
  return std::ranges::count_if(commits, [&](const auto& entry) {
    return !entry.second.summary.shares.empty() && !objection(entry.second, peers);
  });
}

// A commit passes if there is nothing to compare it with. So does a delta that is smaller than the model's
// own numbers, as after the tiny first steps of a warm-up. The commit's site reads the cause, so the cause
// has no figure of another site.
std::optional<std::string> OutlierGuard::objection(const CountedCommit& commit, const Peers& peers) const {
  if (margin_ == 0) return std::nullopt;
  const auto worded = [this](const char* what, double size) {
    return fmt::format(
        "its commit {} {:.3g}, which is over {:g} times that of other and earlier commits (outlier_margin)",
        what, size, margin_);
  };
  const double allowance = has_new_trainer(commit) ? first_commit_allowance : 1;
  const double samples = samples_of(commit);
  const double others_samples = peers.samples.median_beside(samples);
  const double usual_samples = std::max(others_samples, static_cast<double>(baseline_.samples));
  if (usual_samples > 0 && samples > margin_ * allowance * usual_samples)
    return worded("has a count of samples of", samples);

  const double more_steps = usual_samples > 0 ? std::clamp(samples / usual_samples, 1.0, allowance) : 1;
  const double always_passes = others_samples == 0 ? ordinary_delta : 0;
  for (const auto& [what, kind, sizes] :
       {std::tuple("changes a parameter by", &Magnitudes::parameters, &peers.parameters),
        std::tuple("changes a buffer by", &Magnitudes::buffers, &peers.buffers),
        std::tuple("has a number in an embedding row of", &Magnitudes::rows, &peers.rows)}) {
    const double size = commit.magnitudes.*kind;
    const double usual = more_steps * std::max(sizes->median_beside(size), baseline_.magnitudes.*kind);
    if (usual > 0 && size > std::max({margin_ * usual, model_.*kind, always_passes}))
      return worded(what, size);
  }
  return std::nullopt;
}

bool OutlierGuard::has_new_trainer(const CountedCommit& commit) const {
  return std::ranges::any_of(commit.summary.shares, [this](const Share& share) {
    return !std::ranges::binary_search(baseline_.trainers, share.trainer);
  });
}

void OutlierGuard::remember(const Commits& commits) {
  std::vector<TrainerId>& known = baseline_.trainers;
  for (const auto& [ring, commit] : commits) {
    if (commit.summary.shares.empty()) continue;
    baseline_.magnitudes.add(commit.magnitudes);
    baseline_.samples = std::max(baseline_.samples, commit.summary.samples());
    for (const Share& share : commit.summary.shares) {
      const auto place = std::ranges::lower_bound(known, share.trainer);
      const bool is_new = place == known.end() || *place != share.trainer;
      if (is_new && known.size() < job::most_trainers) known.insert(place, share.trainer);
    }
  }
}

}  // namespace fedring::roles::aggregator
