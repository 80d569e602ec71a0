#include "roles/trainer/row_owner.hpp"

#include <cassert>
#include <utility>

namespace fedring::roles::trainer {
namespace {

using job::Partitions;

constexpr Duration refetch_time = std::chrono::milliseconds(100);

/// Rendezvous hashing: a partition goes to the member with the highest score, so only a joiner's or a dead
/// member's partitions ever move.
std::uint64_t score(const TrainerId& member, std::size_t partition) {
  return job::scramble(member.index * job::partition_count + partition);
}

Step last_step(std::span<const MemberState> ring) {
  Step last;
  for (const MemberState& member : ring) {
    if (member.row_status && member.row_status->applied.count > last.count) last = member.row_status->applied;
  }
  return last;
}

/// The ranks of the members that may own partitions. Once the round has begun, a joiner gets no partitions,
/// as their dirty rows would be lost. Nor does an owner that was dropped without knowing it, and has missed a
/// step.
std::vector<std::size_t> eligible_owners(std::span<const MemberState> ring) {
  const auto is_owner = [last = last_step(ring)](const MemberState& each) {
    return each.row_status && each.row_status->owner_in && each.row_status->owner_in >= last.view;
  };
  const bool settled =
      std::ranges::any_of(ring, is_owner) &&
      std::ranges::any_of(ring, [](const MemberState& each) { return each.status != TrainingStatus::ready; });
  std::vector<std::size_t> ranks;
  for (std::size_t rank = 0; rank < ring.size(); ++rank) {
    if (!settled || is_owner(ring[rank])) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

void RowOwner::interrupt() {
  row_status_.divided = false;
  row_status_.delivery.reset();
  serial_ = serial_.next();
  wanted_.reset();
  fetch_at_.reset();
  fetched_.reset();
}

void RowOwner::leave() {
  interrupt();
  row_status_.owner_in = {};
}

void RowOwner::begin_round(const BaseVersion& base_version) {
  interrupt();
  base_version_ = base_version;
  row_status_ = {};
  reduced_ = {};
  new_round_ = true;
}

void RowOwner::divide(const View& view, Rank rank, std::span<const MemberState> ring) {
  assert(ring.size() == view.members.size());
  // A death may have kept this member from hearing the decision to step.
  if (reduced_ != row_status_.applied && reduced_ == last_step(ring)) step();
  reduced_ = row_status_.applied;

  // A new incarnation of the aggregator may have gone back to a checkpoint, and a site's folder knows rounds
  // only by their numbers.
  if (new_round_ && std::exchange(aggregator_, view.aggregator) != view.aggregator) set_version(own_, {});

  const std::vector<std::size_t> ranks = eligible_owners(ring);
  DivideRows division{.rank = rank, .new_round = std::exchange(new_round_, false)};
  for (std::size_t partition = 0; partition < own_.size(); ++partition) {
    const auto score_of = [&](std::size_t each) { return score(view.members[each].id, partition); };
    own_[partition] = division.owners.emplace_back(Rank{std::ranges::max(ranks, {}, score_of)}) == rank;
  }
  actions_.emplace_back(std::move(division));
  row_status_.divided = true;
  row_status_.owner_in = std::ranges::count(ranks, rank.value) > 0 ? view.number : ViewNumber{};
  set_version(~own_, {});
}

void RowOwner::set_version(const Partitions& partitions, const BaseVersion& base_version) {
  row_status_.needs.clear();
  for (std::size_t partition = 0; partition < own_.size(); ++partition) {
    const BaseVersion& version = versions_[partition] =
        partitions[partition] ? base_version : versions_[partition];
    if (!own_[partition] || version == base_version_) continue;
    const auto need = std::ranges::find(row_status_.needs, version, &Need::since);
    (need == row_status_.needs.end() ? row_status_.needs.emplace_back(Need{version}) : *need)
        .partitions.set(partition);
  }
}

void RowOwner::fetch(std::span<const MemberState> ring) {
  if (wanted_) return;
  for (const MemberState& member : ring) {
    if (!member.row_status) continue;
    for (const Need& need : member.row_status->needs) {
      if (!wanted_) wanted_ = need;
      if (wanted_->since == need.since) wanted_->partitions |= need.partitions;
    }
  }
  fetch_at_ = Time::min();
}

void RowOwner::advance(const KeptCheckpoints& checkpoints, Time now) {
  if (!wanted_ || !fetch_at_ || now < *fetch_at_) return;
  fetch_at_.reset();
  actions_.emplace_back(FetchRows{serial_, base_version_, *wanted_, checkpoints});
}

void RowOwner::on(const RowsFetched& fetched, Time now) {
  if (fetched.serial != serial_) return;
  if (fetched.partitions.none()) {
    fetch_at_ = now + refetch_time;
    return;
  }
  row_status_.delivery = fetched.partitions;
  fetched_ = fetched.rows;
}

// If the transfer is cut short, the owners cannot know which rows they have. So the partitions have no
// version until `on_shared`.
void RowOwner::share(const Partitions& partitions) {
  set_version(partitions, {});
  row_status_.delivery.reset();
  wanted_.reset();
  actions_.emplace_back(ShareRows{base_version_, partitions, std::exchange(fetched_, {})});
}

void RowOwner::on_shared(const Partitions& partitions) { set_version(partitions & own_, base_version_); }

void RowOwner::on_reduced(ViewNumber view, std::span<const MemberState> ring) {
  reduced_ = {last_step(ring).count + 1, view};
}

void RowOwner::step() {
  row_status_.applied = reduced_;
  actions_.emplace_back(StepRows{base_version_.round, reduced_.count});
}

void RowOwner::gather(std::span<const MemberState> ring, Round saved, const UpdateId& update) {
  actions_.emplace_back(GatherRows{base_version_, last_step(ring).view, saved, update});
}

}  // namespace fedring::roles::trainer
