#include "roles/aggregator/rounds/round_manager.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "diagnostics/wording.hpp"
#include "roles/aggregator/watchdog.hpp"

namespace fedring::roles::aggregator {
namespace {

/// A small model arrives all at once, so a provisional model would only add messages.
bool is_worth_sending_ahead(const job::Job& job, const job::Tensors& tensors) {
  constexpr std::uint64_t most_bytes_at_once = std::uint64_t{64} << 10U;
  return job.steps || job::live_bytes(tensors) > most_bytes_at_once;
}

/// Only the aggregator has the master copy that the next value of a 16-bit number depends on.
bool sites_can_unmask(const job::Job& job, const job::Tensors& tensors) {
  return job.sends_masked_sums() && std::ranges::none_of(tensors, [](const job::TensorSpec& each) {
           return !each.local() && each.kind != "frozen" && each.dtype.ends_with("F16");
         });
}

/// With streaming, each fragment has its part of the round's time. The first has all of it, since a site that
/// has fallen behind must download the whole model by then.
std::optional<Duration> deadline_of(const BaseVersion& base_version, const job::Tier& tier) {
  const std::optional<Duration>& deadline = tier.role().deadline;
  if (!deadline || base_version.begins_round()) return deadline;
  return *deadline / static_cast<std::int64_t>(tier.job().fragments());
}

}  // namespace

RoundManager::RoundManager(const job::Tier& tier, const std::optional<Progress>& resumed, RunState& run,
                           ChannelManager& members, CommitterLinks& links, ShardCoordinator& shards,
                           const CheckpointQueue& checkpoints, SecureRound* secure, Actions& actions)
    : tier_(tier),
      run_(run),
      members_(members),
      links_(links),
      shards_(shards),
      checkpoints_(checkpoints),
      secure_(secure),
      actions_(actions),
      policy_(round_policy_of(tier)),
      selection_(tier.role().select, policy_->max_staleness(), tier.job().seed),
      commits_({tier.role().outlier_margin,
                resumed.value_or(Progress{}).outlier_baseline.value_or(OutlierBaseline{})}),
      counted_rounds_(tier.job(), resumed) {}

// A ring that is still at work on an earlier round has no boundary here. That ring keeps its pending commit
// and its uploads, and gets no new member.
void RoundManager::open(bool has_new_model, Time now) {
  state_ = RoundState::open;
  opened_at_ = now;
  const bool begins_round = run_.base_version().begins_round();
  if (begins_round) round_began_at_ = now;
  last_outliers_ = std::exchange(outliers_, {});
  has_new_model_ = has_new_model;
  const auto is_working = [this](const RingId& ring) {
    return members_.views().contains(ring) && !commits_.has_counted(ring);
  };
  for (const RingId& ring : selection_.begin(run_.base_version(), is_working)) {
    actions_.emplace_back(
        Record{events::Rejected{members_.views().at(ring).committing().id, ring.realm, run_.round(),
                                "its ring has fallen further behind than max_staleness, and starts afresh"}});
  }
  const auto is_behind = [this](const RingId& ring) { return selection_.is_behind(ring); };
  commits_.clear_counted();
  if (secure_ != nullptr) secure_->cancel();
  commits_.drop_pending_if([&](const RingId& ring, const PendingCommit&) { return !is_behind(ring); });
  if (begins_round) members_.admit(run_.round(), now, is_behind);
  shards_.begin_round(
      {{}, run_.base_version(), run_.frozen_hash(), selection_.is_partial(), selection_.under_way()},
      has_new_model, [&](const UploadId& upload) { return is_behind(members_.ring_of(upload.sender)); });
}

void RoundManager::offer(std::size_t quorum, Time now) {
  assert(state_ == RoundState::open);
  for (const RingId& ring : commits_.pending_rings()) count_if_whole(ring, now);
  if (selection_.is_partial()) return invite(quorum, now);
  for (const auto& [ring, uplink] : links_.all()) offer_to(ring, uplink.link, now);
}

void RoundManager::invite(std::size_t quorum, Time now) {
  assert(state_ == RoundState::open);
  if (!selection_.is_partial()) return;
  std::set<RingId> present;
  for (const auto& [ring, view] : members_.views()) present.insert(ring);
  for (const auto& [ring, commit] : commits()) present.insert(ring);
  const std::vector<RingId> added = selection_.fill(present, quorum);
  if (!added.empty()) shards_.invite(added);
  for (const RingId& ring : added) {
    if (links_.all().contains(ring)) offer_to(ring, links_.all().at(ring).link, now);
  }
}

void RoundManager::offer_to(const RingId& ring, LinkId link, Time now) {
  const bool is_behind = selection_.is_behind(ring);
  actions_.emplace_back(Tell{link, Open{.base_version = selection_.base_version_of(ring).value(),
                                        .view = members_.views().at(ring).number,
                                        .released = is_behind || !checkpoints_.holds_up(),
                                        .committed = commits_.has_counted(ring),
                                        .time_left = time_left(now),
                                        .counted = counted_rounds_.of(ring),
                                        .continued = is_behind,
                                        .checkpoints = kept_checkpoints(),
                                        .last_eval = parent_ ? parent_->last_eval : run_.last_eval(),
                                        .counted_fragment = counted_rounds_.fragment_of(ring),
                                        .last_fragment = last_fragment_of(ring)}});
}

LastFragment RoundManager::last_fragment_of(const RingId& ring) const {
  if (run_.base_version().begins_round()) return {};
  if (last_outliers_.contains(ring)) return LastFragment::outlier;
  return has_new_model_ ? LastFragment::aggregated : LastFragment::unchanged;
}

void RoundManager::release() {
  for (const auto& [ring, uplink] : links_.all())
    actions_.emplace_back(Tell{uplink.link, Release{run_.round(), kept_checkpoints()}});
}

// This is also how a committer that takes over from a dead one learns whether its ring's commit has counted.
void RoundManager::on_hello(LinkId link, const Hello& hello, Time now) {
  const std::optional<RingId> ring = links_.greet(link, hello);
  if (!ring) return;
  const bool is_offered =
      selection_.base_version_of(*ring) && policy_->offers_round(state_) && can_continue(*ring, hello);
  if (is_offered) offer_to(*ring, link, now);
  if (secure_ != nullptr) secure_->ask(*ring);
  const BaseVersion base_version = selection_.base_version_of(*ring).value_or(run_.base_version());
  if (const auto round = policy_->attempted_round(hello, base_version, is_offered))
    links_.note_redial(*ring, *round, now);
}

// The shards keep no earlier model. So a ring that is behind, and lacks its round's model or has a member
// that lacks it, gives that round up and is invited to the open one.
bool RoundManager::can_continue(const RingId& ring, const Hello& hello) {
  if (!selection_.is_behind(ring)) return true;
  const BaseVersion base_version = selection_.base_version_of(ring).value();
  if (hello.held == base_version && members_.views().at(ring).joined <= base_version.round) return true;
  if (!commits_.has_counted(ring)) {
    selection_.release(ring);
    commits_.drop_pending_if([&](const RingId& each, const PendingCommit&) { return each == ring; });
  }
  return false;
}

void RoundManager::on_commit(const RingId& ring, const BaseVersion& base_version, PendingCommit commit,
                             Time now) {
  if (commit.bounds.has_value() != (secure_ != nullptr))
    return;  // It begins a masked upload, or is malformed.
  if (!policy_->accepts_commit(state_ == RoundState::open && !is_held_up())) return;
  if (base_version != selection_.base_version_of(ring)) return;  // The commit's round is over.
  if (commits_.has_counted(ring)) return;                        // The commit is a repeat.
  commit.round = base_version.round;
  commit.arrived_at = now;
  commit.via = links_.all().at(ring).hello.via;
  commits_.add_pending(ring, std::move(commit));
  count_if_whole(ring, now);
}

void RoundManager::count_if_whole(const RingId& ring, Time now) {
  if (state_ != RoundState::open) return;
  const auto pending = commits_.pending().find(ring);
  if (pending == commits_.pending().end() || !pending->second.summary) return;
  if (!policy_->has_room(commits_) || (secure_ != nullptr && secure_->is_under_way())) return;
  const std::optional<UploadReceived> upload = shards_.received(pending->second.upload);
  if (!upload) return;

  for (events::Event& event : commits_.count(ring, *upload, run_.round(), now)) {
    run_.idle_guard().note(event);
    actions_.emplace_back(Record{std::move(event)});
  }
  links_.note_commit(ring);
  members_.note_commit(commits().at(ring).upload.sender);
  if (links_.all().contains(ring)) actions_.emplace_back(Tell{links_.all().at(ring).link, Receipt{}});
}

void RoundManager::drop_orphaned_commits(Time now) {
  const auto is_orphaned = [this](const UploadId& upload) {
    return !members_.is_committer(upload.sender, upload.incarnation);
  };
  commits_.drop_pending_if(
      [&](const RingId&, const PendingCommit& commit) { return is_orphaned(commit.upload); });
  if (secure_ == nullptr || state_ != RoundState::open) return;
  std::set<RingId> orphans;
  for (const auto& [ring, commit] : commits()) {
    if (is_party(commit) && (is_orphaned(commit.upload) || secure_->has_lost(ring))) orphans.insert(ring);
  }
  if (orphans.empty() || secure_->can_do_without(orphans)) return;
  for (const RingId& ring : orphans) {
    commits_.uncount(ring);
    if (links_.all().contains(ring) && selection_.base_version_of(ring))
      offer_to(ring, links_.all().at(ring).link, now);
  }
  cancel_attempt(now);
}

bool RoundManager::is_party(const CountedCommit& commit) const {
  return run_.is_closing() ? !commit.summary.evaluation.pooled.empty() : !commit.summary.shares.empty();
}

void RoundManager::cancel_attempt(Time now) {
  secure_->cancel();
  for (const RingId& ring : commits_.pending_rings()) count_if_whole(ring, now);
}

// The deadline is for training, and an attempt gets as long again.
void RoundManager::drop_slow_parties(Time now) {
  const job::AggregatorRole& role = tier_.role();
  if (!secure_->is_under_way() || secure_->is_over()) return;
  if (gives_up_on_straggler(tier_, secure_->age(now))) return secure_->fail("a site did not answer in time");
  const std::optional<Duration> deadline = deadline_of(run_.base_version(), tier_);
  if (!deadline || run_.is_closing() || secure_->age(now) <= *deadline || secure_->is_unmasking()) return;
  const std::set<RingId> slow = secure_->awaited();
  if (slow.empty() || with_samples(commits()) - slow.size() < role.quorum.value()) return;
  for (const RingId& ring : slow) {
    CountedCommit& commit = commits_.counted_of(ring);
    commit.summary.shares.clear();
    actions_.emplace_back(Record{
        events::Rejected{commit.upload.sender, ring.realm, run_.round(), "its masked commit is late"}});
    links_.hang_up(ring);
  }
  cancel_attempt(now);
}

// The closing round has no deltas, and needs an attempt only for its pooled metrics.
bool RoundManager::secure_commits(Time now) {
  assert(state_ == RoundState::open);
  if (secure_ == nullptr) return true;
  drop_slow_parties(now);
  if (!secure_->is_under_way()) {
    leave_out_outliers();
    Commits parties = commits();
    std::erase_if(parties, [this](const auto& entry) { return !is_party(entry.second); });
    if (parties.size() < (run_.is_closing() ? tier_.job().privacy.threshold : tier_.role().quorum)) {
      hand_out({});
      return true;
    }
    secure_->begin(std::move(parties), now);
  }
  if (secure_->is_ready_to_unmask()) secure_->claim(run_.base_version(), run_.first_hash());
  if (secure_->is_ready_to_unmask() && !run_.is_closing())
    run_.can_spend() ? run_.spend(actions_) : secure_->fail("another sum would pass max_epsilon");
  if (secure_->is_ready_to_unmask()) secure_->unmask();
  if (secure_->is_over()) {
    hand_out(secure_->pooled_metrics());
    return true;
  }
  if (secure_->has_roster() && !run_.is_closing())
    aggregate(secure_->masked(policy_->aggregation(commits(), run_.round())));
  return false;
}

void RoundManager::hand_out(std::map<std::string, Counts> pooled) {
  const auto unmasked = std::make_shared<const std::map<std::string, Counts>>(std::move(pooled));
  for (const auto& [ring, commit] : commits()) {
    if (is_party(commit)) commits_.counted_of(ring).unmasked = unmasked;
    for (const auto& [name, counts] : commit.summary.evaluation.pooled) {
      if ((is_party(commit) && unmasked->contains(name)) || !dropped_metrics_.insert(name).second) continue;
      actions_.emplace_back(
          Record{events::Warning{commit.upload.sender, ring.realm, run_.round(),
                                 fmt::format("its metric {} is left out, as secure aggregation pools it only "
                                             "over {} or more sites whose deltas count",
                                             quote(name), tier_.job().privacy.threshold.value())}});
    }
  }
}

void RoundManager::leave_out_outliers() {
  for (events::Rejected& outlier : commits_.leave_out_outliers(run_.round())) {
    run_.idle_guard().note_outlier(outlier);
    outliers_.insert(members_.ring_of(outlier.trainer));
    actions_.emplace_back(Record{std::move(outlier)});
  }
}

bool RoundManager::is_complete(std::size_t quorum, Time now) const {
  assert(state_ == RoundState::open);
  if (is_held_up()) return false;
  if (secure_ != nullptr && secure_->is_under_way() && !run_.is_closing()) return true;
  const bool has_all =
      std::ranges::none_of(members_.views(), [&](const auto& entry) { return owes_commit(entry.first); });
  if (run_.only_evaluates() && commits().size() < quorum) return false;
  if (run_.is_closing()) return has_all || gives_up_on_straggler(tier_, now - opened_at_);
  if (has_all) return commits().size() >= quorum;
  if (commits_.reaches(tier_.role().target)) return true;
  return time_left(now) == Duration{} && has_quorum(quorum, commits_.usable());
}

// An empty commit shows that its site is there, so it counts towards the default quorum. A quorum that the
// job file sets asks for so many commits with samples.
bool RoundManager::has_quorum(std::size_t quorum, std::size_t with_samples) const {
  return commits().size() >= quorum && with_samples >= tier_.role().quorum.value_or(1);
}

// The closing round has no deadline, since every trainer is to get the final model.
std::optional<Duration> RoundManager::time_left(Time now) const {
  const std::optional<Duration> deadline = deadline_of(run_.base_version(), tier_);
  Time end = deadline ? opened_at_ + *deadline : Time::max();
  if (parent_) end = std::min(end, parent_->cutoff.value_or(end));
  if (end == Time::max() || run_.is_closing()) return std::nullopt;
  return std::max(end - now, Duration{});
}

bool RoundManager::suits_sending_ahead() {
  if (!suits_sending_ahead_) {
    suits_sending_ahead_ = (secure_ != nullptr ? sites_can_unmask : is_worth_sending_ahead)(
        tier_.job(), members_.tensors().value());
  }
  return *suits_sending_ahead_;
}

void RoundManager::aggregate_provisionally(std::size_t quorum) {
  assert(state_ == RoundState::open);
  if (run_.is_closing() || !policy_->aggregates_provisionally() || !suits_sending_ahead()) return;
  if (commits().size() + commits_.pending().size() < std::max<std::size_t>(quorum, 1)) return;
  const auto has_yet_to_begin = [this](const auto& entry) {
    return owes_commit(entry.first) && !commits_.pending().contains(entry.first);
  };
  if (std::ranges::any_of(members_.views(), has_yet_to_begin)) return;
  std::vector<Aggregate::Term> terms = weighted_by_samples(commits(), commits_.pending());
  const job::AggregatorRole& role = tier_.role();
  if (terms.size() < role.quorum.value_or(1) || terms.size() > role.target.value_or(terms.size())) return;
  aggregate({.terms = std::move(terms), .provisional = true});
}

std::optional<std::string> RoundManager::close(std::size_t quorum) {
  assert(state_ == RoundState::open);
  deal_with_stragglers();
  if (secure_ == nullptr) leave_out_outliers();
  if (const std::size_t usable = with_samples(commits()); !has_quorum(quorum, usable)) {
    commits_.leave_out_all();
    if (usable == 0) return "no samples";
    return fmt::format("only {} had samples, which is no quorum", counted(usable, "commit"));
  }
  if (secure_ != nullptr && secure_->failure()) {
    commits_.leave_out_all();
    return "secure aggregation gave no sum: " + secure_->failure().value();
  }
  // A job's first fragment may have a single step, and so says nothing of the usual size.
  if (run_.round().value > 1 || run_.base_version().fragment != 1) commits_.note_aggregation();
  state_ = RoundState::aggregating;
  Aggregate order = policy_->aggregation(commits(), run_.round());
  if (secure_ == nullptr) run_.spend(actions_);
  aggregate(secure_ != nullptr ? secure_->masked(std::move(order)) : std::move(order));
  return std::nullopt;
}

// A middle aggregator's mean is no model. And where rings take part by invitation, this round's rings may
// have no part in the next.
void RoundManager::aggregate(Aggregate order) {
  order.sends_ahead =
      tier_.is_root() && !selection_.is_partial() && (secure_ == nullptr || suits_sending_ahead());
  order.count = run_.aggregations() + 1;
  shards_.aggregate(std::move(order));
}

// What a straggler's link still carries is stale, and would keep an old model in memory. So the link is
// closed, and its committer dials again at once.
void RoundManager::deal_with_stragglers() {
  if (policy_->stragglers() == RoundPolicy::Stragglers::go_on) return;
  commits_.drop_pending_if([](const RingId&, const PendingCommit&) { return true; });
  if (policy_->stragglers() == RoundPolicy::Stragglers::ignored) return;
  for (const auto& [ring, view] : members_.views()) {
    if (!owes_commit(ring)) continue;
    actions_.emplace_back(Record{events::Rejected{view.committing().id, ring.realm, run_.round(),
                                                  "its commit is late, and the round has closed"}});
    links_.hang_up(ring);
  }
}

// Once the parent has counted this aggregator's commit, the commits of the rings below count too. This
// aggregator stores no record of which rings those were. So after a restart, or when the parent goes back to
// a checkpoint, this aggregator presumes that its last counted commit had all rings in it.
void RoundManager::follow(const ParentRound& parent, bool has_passed_up) {
  assert(!tier_.is_root());
  if (state_ == RoundState::open) deal_with_stragglers();
  if (has_passed_up && parent.counted == run_.round()) note_counted();
  if (!parent_ || parent.base_version.round <= parent_->base_version.round)
    counted_rounds_.presume(parent.counted);
  parent_ = {parent.base_version, {}, parent.cutoff, {}, parent.checkpoints, parent.last_eval};
  end_round();
}

KeptCheckpoints RoundManager::kept_checkpoints() const {
  return parent_ ? parent_->checkpoints : checkpoints_.kept();
}

std::size_t RoundManager::able_rings() const {
  const auto may_commit = [this](const auto& entry) {
    const auto& [ring, uplink] = entry;
    if (commits_.has_counted(ring) || !links_.progresses(ring)) return false;
    const auto committer = members_.trainers().find(uplink.hello.id);
    return committer != members_.trainers().end() && committer->second.able;
  };
  return commits().size() + std::ranges::count_if(links_.all(), may_commit);
}

void RoundManager::note_fragment(const std::optional<std::string>& why_unchanged) {
  events::Fragment& fragment = fragments_.emplace_back(events::Fragment{.note = why_unchanged});
  for (const auto& [ring, commit] : commits())
    fragment.shares.insert(fragment.shares.end(), commit.summary.shares.begin(), commit.summary.shares.end());
}

events::RoundEnd RoundManager::take_round_event(Time now) {
  events::RoundEnd end =
      round_end(run_.round(), commits(), now - round_began_at_, policy_->allows_stale_commits());
  end.model_hash = events::hash_text(run_.base_version().model_hash);
  end.privacy = run_.privacy();
  if (!fragments_.empty()) end.fragments = std::exchange(fragments_, {});
  end.bytes_flat = flat_bytes(commits(), members_.tensors().value());
  static_cast<events::Traffic&>(end) = shards_.take_traffic();
  return end;
}

Progress RoundManager::progress() const {
  Progress progress = run_.progress();
  progress.outlier_baseline = commits_.outlier_baseline();
  progress.columns = members_.columns();
  progress.config = members_.config();
  for (const auto& [id, trainer] : members_.trainers()) {
    if (trainer.admitted) progress.members.push_back(id);
  }
  for (const auto& [ring, round] : counted_rounds_.all()) progress.last_counted.push_back({ring, round});
  return progress;
}

}  // namespace fedring::roles::aggregator
