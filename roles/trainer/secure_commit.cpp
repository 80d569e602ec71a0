#include "roles/trainer/secure_commit.hpp"

#include <fmt/format.h>

#include "roles/secure/encoding.hpp"

namespace fedring::roles::trainer {
namespace {

// The subject has the model's digest and the params. Otherwise a hub could give all sites but one a learning
// rate of 0, or a model that has no gradient, and the sum would be that one site's delta (Pasquini and
// others, 2022).
secure::Party::Contribution contribution_of(const job::Job& job, const SecureCommit::Start& start,
                                            const Result& result) {
  const BaseVersion& base = start.model.base_version;
  const secure::PooledMetrics& pooled = result.summary.evaluation.pooled;
  secure::Description description{.name = start.realm,
                                  .realm = start.realm,
                                  .samples = result.summary.samples(),
                                  .bounds = secure::bounds_of(job, result.size.largest),
                                  .content = {std::to_string(result.size.hash)},
                                  .has_taken_over = start.circumstances.has_taken_over};
  for (const auto& [name, counts] : pooled) {
    description.metrics[name] = counts.kind;
    description.content.value +=
        fmt::format(" {} {} {}", name, fmt::join(counts.gaps, ","), fmt::join(counts.counts, ","));
  }
  return {fmt::format("job {}, run {}, round {}.{}, closing {}, model {} {}, config {}", job.name,
                      base.run.value, base.round.value, base.fragment, base.closing, base.model_hash,
                      start.model.digest.value, fmt::join(start.circumstances.configs, " ")),
          std::move(description),
          [pooled, threshold = job.privacy.threshold.value()](const secure::Announcements& roster) {
            return secure::words_of(pooled, roster, threshold);
          }};
}

}  // namespace

double clipping_factor(const job::Job& job, const DeltaSize& size) {
  const std::optional<job::SiteDp>& dp = job.privacy.site_dp;
  return dp && size.norm > dp->clip ? dp->clip / size.norm : 1;
}

SecureCommit::SecureCommit(const job::Job& job, const Start& start, const Result& result)
    : job_(job),
      base_version_(start.model.base_version),
      update_(result.update),
      samples_(result.summary.samples()),
      size_(result.size),
      party_(start.means, {job, secure::Terms::Parties::sites}, contribution_of(job, start, result)) {}

Commit SecureCommit::conceal(Commit commit) const {
  commit.bounds = secure::bounds_of(job_, size_.largest);
  for (auto& [name, counts] : commit.summary.evaluation.pooled) counts = {counts.kind};
  return commit;
}

void SecureCommit::answer(const secure::Request& request, Actions& actions) {
  const secure::Reply reply = party_.answer(request);
  if (reply.refusal)
    actions.emplace_back(Warn{"it refuses to go on with secure aggregation, as " + *reply.refusal});
  actions.emplace_back(Tell{reply});
  if (request.step != secure::Step::mask || reply.refusal || reply.is_lost || samples_ == 0) return;
  actions.emplace_back(
      Tell{BeginCommit{base_version_, {request.attempt.value}, std::min(samples_, most_samples)}, update_,
           clipping_factor(job_, size_), secure::scaled(party_.masking(), job_, request.roster, samples_)});
}

}  // namespace fedring::roles::trainer
