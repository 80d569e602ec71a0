#include "roles/trainer/ring_result.hpp"

#include <algorithm>
#include <cassert>

namespace fedring::roles::trainer {
namespace {

using Scope = ReduceUpdates::Scope;

std::optional<std::uint64_t> delta_hash_of(const MemberState& member) {
  return member.report && member.report->finite ? member.report->delta_hash : std::nullopt;
}

bool have_equal_hashes(std::span<const MemberState> members) {
  const std::optional<std::uint64_t> first = delta_hash_of(members.front());
  return first && std::ranges::count(members, first, delta_hash_of) == std::ssize(members);
}

Scope scope_of_reduction(std::span<const MemberState> members) {
  if (members.front().is_sharded) return Scope::unsharded;
  return have_equal_hashes(members) ? Scope::buffers : Scope::all;
}

Tally trained_samples(const View& view, std::span<const MemberState> members) {
  Tally samples;
  if (members.front().is_sharded && !have_equal_hashes(members)) return samples;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const std::optional<Report>& report = members[rank].report;
    if (report && report->counts()) samples[view.members[rank].id] = report->training.samples;
  }
  return samples;
}

/// Whose samples went into the steps that this member took. The tally may include members that have died
/// since.
Tally stepped_samples(const MemberState& member) {
  Tally samples;
  for (const Share& share : member.stepped) samples[share.trainer] = share.samples;
  return samples;
}

Summary summary_with(const Tally& samples, const View& view, std::span<const MemberState> members) {
  assert(members.size() == view.members.size());
  Summary summary;
  for (const auto& [trainer, count] : samples) summary.shares.push_back({trainer, count});
  std::vector<Measurement> training;
  std::vector<Evaluation> evaluation;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const std::optional<Report>& report = members[rank].report;
    const TrainerId& trainer = view.members[rank].id;
    if (members[rank].status == TrainingStatus::training && !report) summary.late.push_back(trainer);
    if (!report) continue;
    if (!report->finite) summary.rejected.push_back(trainer);
    if (report->finishes && !summary.finisher) summary.finisher = trainer;
    if (report->withdrawn) summary.withdrawn.push_back(trainer);
    for (const std::string& text : report->warnings) summary.warnings.push_back({trainer, text});
    if (samples.contains(trainer)) training.push_back(report->training);
    evaluation.push_back(report->evaluation);
  }
  summary.set_metrics(combine(training));
  summary.evaluation = combine(evaluation);
  return summary;
}

/// Whether the member's parameters after its last step are unlike those that `adopted` had after that step.
bool has_drifted(const MemberState& member, const MemberState& adopted) {
  const std::vector<Fingerprint>& references = adopted.report.value().fingerprints;
  const auto reference = std::ranges::find_if(references, [&](const Fingerprint& each) {
    return each.steps == member.applied.count && each.is_current;
  });
  if (reference == references.end()) return false;
  const bool made_every_step = member.applied.count == adopted.applied.count;
  return std::ranges::none_of(member.report.value().fingerprints, [&](const Fingerprint& own) {
    return own.steps == reference->steps && own.hash == reference->hash &&
           (own.is_current || !made_every_step);
  });
}

}  // namespace

Summary summary_of_reduction(const View& view, std::span<const MemberState> members) {
  return summary_with(trained_samples(view, members), view, members);
}

std::optional<Contribution> contribution_to_reduction(const View& view, std::span<const MemberState> members,
                                                      Rank own) {
  const Tally samples = trained_samples(view, members);
  if (samples.empty()) return std::nullopt;
  const TrainerId& self = view.members[own.value].id;
  const double weight = fraction_of(self, samples);
  return Contribution{weight, weight, is_largest(self, samples), scope_of_reduction(members)};
}

std::optional<Contribution> contribution_to_sharing(std::span<const MemberState> members, Rank source,
                                                    Rank own) {
  if (members[source.value].result.value().samples() == 0 || !have_equal_hashes(members)) return std::nullopt;
  const double weight = own == source ? 1 : 0;
  return Contribution{weight, weight, own == source, Scope::unsharded};
}

Summary summary_of_adoption(const View& view, std::span<const MemberState> members, Rank source) {
  const MemberState& adopted = members[source.value];
  Summary summary = summary_with(stepped_samples(adopted), view, members);
  if (summary.shares.empty()) return summary;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    if (!members[rank].stepped.empty() && has_drifted(members[rank], adopted))
      summary.drifted.push_back(view.members[rank].id);
  }
  return summary;
}

// The parameters moved in step, but each member's buffers have seen only its own batches. So buffers are
// averaged over the members that are still here.
std::optional<Contribution> contribution_to_adoption(const View& view, std::span<const MemberState> members,
                                                     Rank source, Rank own) {
  const Tally samples = stepped_samples(members[source.value]);
  if (samples.empty()) return std::nullopt;
  Tally present;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const MemberState& member = members[rank];
    const auto counted = samples.find(view.members[rank].id);
    if (counted != samples.end() && !member.stepped.empty() && member.report.value().finite)
      present.insert(*counted);
  }
  const double weight = own == source ? 1 : 0;
  if (present.empty()) return Contribution{weight, weight, own == source};
  const TrainerId& self = view.members[own.value].id;
  return Contribution{weight, fraction_of(self, present), is_largest(self, present)};
}

}  // namespace fedring::roles::trainer
