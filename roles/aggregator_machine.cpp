#include "roles/aggregator_machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

using Outcome = Exit::Outcome;

/// A shard says nothing until it has heard a beacon, so they come often while one is missing.
constexpr Duration calling_shards = std::chrono::milliseconds(100);
}  // namespace

Machine::Machine(job::Tier tier, Beginning beginning, Time now)
    : tier_(std::move(tier)),
      legacy_(std::move(beginning.legacy)),
      beacon_{.incarnation = beginning.incarnation,
              .run = beginning.resumed ? beginning.resumed->run : legacy_.run,
              .address = beginning.address,
              .settings = job::settings_of(job_),
              .failure_timeout = job_.failure_timeout,
              .realm = tier_.realm()},
      resumed_(std::move(beginning.resumed)),
      evaluated_(beginning.evaluated),
      manager_(tier_, beginning.incarnation, std::move(beginning.init), beginning.memory, actions_),
      now_(now),
      ticked_at_(now),
      next_beacon_(now),
      able_at_(now),
      unblocked_at_(now),
      folds_(resumed_ ? resumed_->folds : 0) {
  const Round finished = resumed_ ? resumed_->finished : Round{};
  if (resumed_ && resumed_->stopping.value_or(false) && !beginning.done) legacy_.last = finished;
  basis_ = {finished.next(), resumed_ ? resumed_->seals.model : 0, resumed_ && is_last(finished),
            beacon_.run};
  std::set<TrainerId> awaited = expected_;
  if (resumed_) awaited.insert(resumed_->members.begin(), resumed_->members.end());
  awaited_ = legacy_.trainers.value_or(std::vector(awaited.begin(), awaited.end()));
  std::erase_if(awaited_, [&](const TrainerId& id) { return !tier_.knows(id); });
  if (resumed_) {
    for (const auto& [ring, round] : resumed_->credits) credits_[ring] = round;
  }
  if (resumed_) manager_.fix_columns(resumed_->columns);
  if (beginning.tensors) manager_.fix_tensors(*beginning.tensors);
}

Actions Machine::handle(const Input& input, Time now) {
  if (phase_ == Phase::ended) return {};
  leave_out(time_frozen(now - std::exchange(now_, now)));
  std::visit([this](const auto& alternative) { on(alternative); }, input);
  // Most heartbeats change nothing, and a large job has many of them.
  if (!std::holds_alternative<Heard>(input) || !actions_.empty()) advance();
  return std::exchange(actions_, {});
}

void Machine::leave_out(Duration frozen) {
  for (Time* since : {&able_at_, &unblocked_at_, &opened_at_, &legacy_.first_loss}) *since += frozen;
  if (gathering_since_) *gathering_since_ += frozen;
}

Beacon Machine::will() const {
  return {beacon_.incarnation, beacon_.run, Beacon::State::gone, {}, {}, job_.failure_timeout};
}

void Machine::on(const Tick& /*tick*/) {
  if (now_ >= next_beacon_) send_beacon();
  manager_.tick(now_);
  links_.watch(now_, shards_.addresses());
  shards_.tick(std::min(now_ - std::exchange(ticked_at_, now_), heartbeat_period(job_.failure_timeout)));

  const bool in_join_wait =
      phase_ == Phase::gathering && gathering_since_ && gathering_time() < role_.join_wait;
  // Only the root gives up, as only it can tell that the job has no quorum.
  if (!tier_.is_root() || in_join_wait || phase_ == Phase::loading || is_able()) able_at_ = now_;
  if (!waits_for_shards()) unblocked_at_ = now_;
  if (legacy_.last && !shards_.all_here() && gathering_time() > job_.failure_timeout + reconnect_time) {
    conclude();  // A stop does not wait for a shard to be started again. The checkpoint has the final model.
  } else if (now_ - unblocked_at_ > longest_wait()) {
    fail(fmt::format("gave up after {:g} s waiting for {} to read, fold or write",
                     job::in_seconds(longest_wait()), listing(waiting_for())));
  } else if (now_ - able_at_ > job_.abandon_timeout) {
    fail(fmt::format("gave up after {:g} s without a quorum (abandon_timeout_s), waiting for {}",
                     job::in_seconds(job_.abandon_timeout), listing(waiting_for())));
  }
}

void Machine::on(const BrokerUp& /*up*/) { send_beacon(); }

void Machine::on(const BrokerDown& /*down*/) { manager_.lose_broker(); }

void Machine::on(const Stop& stop) { end(Beacon::State::gone, Outcome::stopped, stop.cause); }

void Machine::on(const Broke& broke) { fail(broke.cause); }

void Machine::on(const Relayed& relayed) {
  std::visit([this](const auto& event) { actions_.emplace_back(Record{event}); }, relayed.event);
}

void Machine::on(const Revoked& revoked) {
  if (!manager_.shut_out(revoked.holders)) return;
  const auto is_revoked = [this](const TrainerId& id) { return manager_.is_shut_out(id); };
  expected_ = tier_.expected();
  std::erase_if(expected_, is_revoked);
  std::erase_if(awaited_, is_revoked);
  quorum_ = tier_.quorum(expected_);
}

void Machine::on(const Heard& heard) {
  const Presence& presence = heard.presence;
  if (!tier_.serves(presence.id)) return;
  if (manager_.is_shut_out(presence.id)) return manager_.turn_away(presence);
  const bool gathers = presence.state == Presence::State::gathering;
  if ((gathers || presence.state == Presence::State::alive) && presence.aggregator != beacon_.incarnation) {
    send_beacon(presence.id);
  } else if (gathers) {
    brief(presence);
  }
  manager_.hear(presence, now_);
}

// A restart supersedes the process that it replaces. A second, separate run must not disturb the first.
void Machine::on(const Sighted& sighted) {
  const Beacon& other = sighted.beacon;
  if (other.state != Beacon::State::serving || other.realm != beacon_.realm) return;
  if (other.incarnation == beacon_.incarnation) {
    manager_.hear_own_beacon(now_);
    if (!gathering_since_) gathering_since_ = now_;
  } else if ((other.run == beacon_.run) == (other.incarnation > beacon_.incarnation)) {
    end(Beacon::State::gone, Outcome::failed,
        fmt::format("another aggregator, at {}, serves job {} on this broker", printable(other.address),
                    quote(job_.name)));
  } else if (std::exchange(rival_, other.incarnation) != other.incarnation) {
    send_beacon();  // So that it gives way at once.
  }
}

void Machine::on(const Received& received) {
  const auto& [link, message] = received;
  if (const auto* hello = std::get_if<Hello>(&message)) return greet(link, *hello);
  if (const auto* enlist = std::get_if<Enlist>(&message)) return shards_.enlist(link, *enlist);
  const std::optional<RingId> ring = links_.ring_on(link);
  if (!ring) {
    actions_.emplace_back(HangUp{link});
    return;
  }
  const Hello& sender = links_.all().at(*ring).hello;
  if (const auto* pledge = std::get_if<Pledge>(&message)) {
    take_tender(*ring, pledge->basis, {{sender.id, sender.incarnation, pledge->serial}, pledge->samples});
  } else if (const auto* commit = std::get_if<Commit>(&message)) {
    take_tender(*ring, commit->basis,
                {{sender.id, sender.incarnation, commit->serial},
                 commit->summary.samples(),
                 commit->summary,
                 commit->phases.value_or(Phases{})});
  }
}

void Machine::on(const Reported& reported) {
  const std::optional<std::uint64_t> shard = shards_.hear(reported);
  if (!shard) return;
  if (const auto* holds = std::get_if<Holds>(&reported.report)) {
    count_if_whole(manager_.ring_of(holds->upload.sender));
  } else if (std::holds_alternative<Written>(reported.report)) {
    ledger_.note_written();
  } else if (const auto* broke = std::get_if<Broke>(&reported.report)) {
    fail(fmt::format("{} failed: {}", role_.shard_name(*shard), printable(broke->cause)));
  }
}

void Machine::on(const LinkLost& lost) {
  links_.lose(lost.link);
  shards_.lose(lost.link);
}

void Machine::greet(LinkId link, const Hello& hello) {
  const std::optional<RingId> ring = links_.greet(link, hello);
  if (!ring) return;
  const bool in_round =
      selection_.basis_of(*ring) && (role_.asynchronous ? lets_go_on(*ring, hello) : phase_ == Phase::open);
  if (in_round) offer_round(*ring, link);
  const Basis basis = selection_.basis_of(*ring).value_or(basis_);
  const bool downloads = role_.asynchronous ? hello.held != basis : in_round && hello.held != basis;
  if (hello.slices_moved || downloads)
    links_.note_redial(*ring, role_.asynchronous ? Round{} : basis.round, now_);
}

// The shards keep no earlier model, so a ring that lacks its own takes up the open round.
bool Machine::lets_go_on(const RingId& ring, const Hello& hello) {
  if (phase_ != Phase::open && phase_ != Phase::folding) return false;
  const Basis basis = selection_.basis_of(ring).value();
  if (basis == basis_ || (hello.held == basis && manager_.views().at(ring).joined <= basis.round))
    return true;
  if (!commits_.contains(ring)) {
    selection_.release(ring);
    tenders_.erase(ring);
  }
  return false;
}

// The first whole commit of a ring wins. Any other is a repeat, or meant for a round that is over.
void Machine::take_tender(const RingId& ring, const Basis& basis, Tender tender) {
  const bool in_time = role_.asynchronous || (phase_ == Phase::open && !ledger_.holds_up());
  if (!in_time || basis != selection_.basis_of(ring) || commits_.contains(ring)) return;
  tender.round = basis.round;
  tender.came = now_;
  tender.via = links_.all().at(ring).hello.via;
  tenders_[ring] = std::move(tender);
  count_if_whole(ring);
}

// In the asynchronous mode, a commit that finds the round full waits for the next.
void Machine::count_if_whole(const RingId& ring) {
  const auto tender = tenders_.find(ring);
  if (tender == tenders_.end() || !tender->second.summary || phase_ != Phase::open) return;
  if (role_.asynchronous && has_reached_target()) return;
  const std::optional<Holds> held = shards_.hold(tender->second.upload);
  if (!held) return;
  tender->second.phases.upload = job::in_seconds(now_ - tender->second.came);
  std::vector<events::Event> news;
  commits_[ring] = judge(ring, tenders_.extract(tender).mapped(), *held, basis_.round, news);
  for (events::Event& each : news) {
    participation_.note(each);
    actions_.emplace_back(Record{std::move(each)});
  }
  links_.note_commit(ring);
  manager_.note_commit(commits_[ring].upload.sender);
  if (links_.all().contains(ring)) actions_.emplace_back(Tell{links_.all().at(ring).link, Receipt{}});
}

void Machine::count_waiting() {
  std::set<std::pair<Round, RingId>> stalest_first;
  for (const auto& [ring, tender] : tenders_) stalest_first.emplace(tender.round, ring);
  for (const auto& [round, ring] : stalest_first) count_if_whole(ring);
}

void Machine::advance() {
  if (phase_ == Phase::ended) return;
  if (const auto& loss = shards_.loss()) return start_over(*loss);
  links_.hang_up_on_the_deposed();
  std::erase_if(tenders_, [this](const auto& entry) {
    return !manager_.commits(entry.second.upload.sender, entry.second.upload.incarnation);
  });
  if (phase_ == Phase::gathering && gathered()) begin();
  if (phase_ == Phase::seeding || phase_ == Phase::open) rescue_if_short();
  if (phase_ == Phase::seeding) get_seed();
  if (phase_ == Phase::open) select();
  if (phase_ == Phase::open) round_complete() ? close_round() : fold_ahead();
  if (const auto made = shards_.made(); made && phase_ != Phase::ended) take_made(*made);
}

void Machine::take_made(const Made& made) {
  if (phase_ == Phase::loading || (phase_ == Phase::folding && tier_.is_root()))
    guard_.note_model(made.magnitudes);
  if (!tier_.is_root()) return pass_up(made);
  if (phase_ == Phase::preparing) {
    seek_seed();
  } else if (phase_ == Phase::loading) {
    take_first_model(made.seals);
  } else if (phase_ == Phase::folding && !made.finite) {
    fail(
        fmt::format("round {} would put NaN or Inf into the model or its optimiser's state, so it is neither "
                    "sent nor saved; lower the learning rate or widen the parameters' type",
                    basis_.round.value));
  } else if (phase_ == Phase::folding) {
    participation_.count(commits_);
    basis_.model_hash = made.seals.model;
    ++folds_;
    credit_commits();
    finish_round();
  }
}

// When the round cannot close with the rings that it has, letting others in holds nobody up. If that does not
// help a middle aggregator, it leaves, so that the one above does not wait for it.
void Machine::rescue_if_short() {
  const auto uncounted = [&](const RingId& ring) { return !commits_.contains(ring); };
  const auto is_short = [&] {
    const auto working =
        std::ranges::count_if(manager_.views(), [&](const auto& entry) { return uncounted(entry.first); });
    return commits_.size() + working < quorum_;
  };
  if (!is_short()) return;
  manager_.rescue(basis_.round, now_,
                  [&](const RingId& ring) { return uncounted(ring) && !manager_.views().contains(ring); });
  if (!tier_.is_root() && !basis_.closing && is_short())
    end(Beacon::State::gone, Outcome::again, "too few of its trainers are left for a quorum");
}

// This is the round boundary. The download overlaps the checkpoint, but training waits for it: a trainer's
// optimiser cannot be wound back if the round before is lost. Where a round is one step, the optimiser is in
// the checkpoint, so only the first and the last are waited for.
void Machine::open_round(std::vector<events::Event> news, bool save, bool changed) {
  phase_ = Phase::open;
  opened_at_ = now_;
  turn(changed);
  if (save) {
    ledger_.save({progress(), manager_.tensors().value(), std::move(news), now_},
                 !job_.steps || basis_.closing || basis_.round == Round{1});
  } else {
    ledger_.record(std::move(news), now_);
  }
  count_waiting();
  if (selection_.is_partial()) return select();
  for (const auto& [ring, uplink] : links_.all()) offer_round(ring, uplink.link);
}

// It is the boundary only for the rings that are not behind.
void Machine::turn(bool changed) {
  const auto working = [this](const RingId& ring) {
    return manager_.views().contains(ring) && !commits_.contains(ring);
  };
  for (const RingId& ring : selection_.begin(basis_, working)) {
    actions_.emplace_back(
        Record{events::Rejected{manager_.views().at(ring).committing().id, ring.realm, basis_.round,
                                "its ring has fallen further behind than max_staleness, and starts afresh"}});
  }
  const auto behind = [this](const RingId& ring) { return selection_.is_behind(ring); };
  commits_.clear();
  folding_.clear();
  std::erase_if(tenders_, [&](const auto& entry) { return !behind(entry.first); });
  manager_.admit(basis_.round, now_, behind);
  shards_.turn({{}, basis_, frozen_hash_, selection_.is_partial(), selection_.under_way()}, changed,
               [&](const UploadId& upload) { return behind(manager_.ring_of(upload.sender)); });
}

Progress Machine::progress() const {
  Progress progress{beacon_.run, basis_.round.previous(), {basis_.model_hash, frozen_hash_}, folds_};
  if (legacy_.last == progress.finished) progress.stopping = true;
  progress.precedent = guard_.precedent();
  progress.participation = participation_.rounds();
  progress.columns = manager_.columns();
  for (const auto& [id, trainer] : manager_.trainers()) {
    if (trainer.admitted) progress.members.push_back(id);
  }
  for (const auto& [ring, round] : credits_) progress.credits.push_back({ring, round});
  return progress;
}

void Machine::select() {
  if (!selection_.is_partial()) return;
  std::set<RingId> present;
  for (const auto& [ring, view] : manager_.views()) present.insert(ring);
  for (const auto& [ring, commit] : commits_) present.insert(ring);
  const std::vector<RingId> added = selection_.fill(present, quorum_);
  if (!added.empty()) shards_.invite(added);
  for (const RingId& ring : added) {
    if (links_.all().contains(ring)) offer_round(ring, links_.all().at(ring).link);
  }
}

void Machine::offer_round(const RingId& ring, LinkId link) {
  const bool behind = selection_.is_behind(ring);
  const auto credit = credits_.find(ring);
  actions_.emplace_back(
      Tell{link, Open{.basis = selection_.basis_of(ring).value(),
                      .view = manager_.views().at(ring).number,
                      .released = behind || !ledger_.holds_up(),
                      .committed = commits_.contains(ring),
                      .time_left = time_left(),
                      .counted = credit == credits_.end() ? presumed_credit_ : credit->second,
                      .continued = behind,
                      .checkpoints = checkpoints()}});
}

KeptCheckpoints Machine::checkpoints() const {
  return handed_ ? handed_->checkpoints : ledger_.checkpoints();
}

void Machine::on(const Saved& /*saved*/) {
  unblocked_at_ = now_;
  const bool held_up = ledger_.holds_up();
  ledger_.note_saved();
  legacy_.losses = 0;
  if (!held_up || ledger_.holds_up()) return;
  for (const auto& [ring, uplink] : links_.all())
    actions_.emplace_back(Tell{uplink.link, Release{basis_.round, checkpoints()}});
}

// The closing round has neither deadline nor target, since every trainer is to get the final model.
std::optional<Duration> Machine::time_left() const {
  Time end = role_.deadline ? opened_at_ + *role_.deadline : Time::max();
  if (handed_) end = std::min(end, handed_->cutoff.value_or(end));
  if (end == Time::max() || basis_.closing) return std::nullopt;
  return std::max(end - now_, Duration{});
}

// A job that does without stragglers is not held for ever by one at its very start or end either.
bool Machine::has_waited_enough() const {
  return (role_.deadline || role_.target) && now_ - opened_at_ > longest_wait();
}

// An empty commit shows that its site is there. Only a quorum that the job sets asks for so many with
// samples.
bool Machine::has_quorum(std::size_t with_samples) const {
  return commits_.size() >= quorum_ && with_samples >= role_.quorum.value_or(1);
}

// An empty commit or an outlier may be quick to make, and must not crowd out a real one.
bool Machine::has_reached_target() const {
  return role_.target && commits_.size() >= *role_.target && guard_.count_passing(commits_) >= *role_.target;
}

bool Machine::round_complete() const {
  if (ledger_.holds_up()) return false;
  const bool all_in =
      std::ranges::none_of(manager_.views(), [&](const auto& entry) { return owes_commit(entry.first); });
  if (basis_.closing) return all_in || has_waited_enough();
  // A stop does not wait for trainers to be started again.
  if (legacy_.last && now_ - able_at_ > job_.failure_timeout) return true;
  if (all_in) return commits_.size() >= quorum_;
  return has_reached_target() || (time_left() == Duration{} && has_quorum(guard_.count_passing(commits_)));
}

// Once every ring has said what it will commit, the shards can fold each slice as it comes. If the round then
// closes with other commits, they fold again.
void Machine::fold_ahead() {
  if (!job_.steps || !job_.steps->waits_for_all || basis_.closing) return;
  const auto silent = [this](const auto& entry) {
    return !commits_.contains(entry.first) && !tenders_.contains(entry.first);
  };
  if (std::ranges::any_of(manager_.views(), silent)) return;
  std::vector<Fold::Term> terms = fold_terms(commits_, tenders_);
  if (terms.size() >= role_.quorum.value_or(1) && terms.size() <= role_.target.value_or(terms.size()))
    fold(std::move(terms));
}

void Machine::fold(std::vector<Fold::Term> terms) {
  if (terms == folding_) return;
  folding_ = terms;
  shards_.make(Fold{.terms = std::move(terms), .count = folds_ + 1, .early = job_.steps.has_value()});
}

// Whatever a straggler's link still carries is stale, and would keep an old model in memory. Its committer
// dials again at once. With backup workers somebody is left out of every step, and nothing is made of it.
void Machine::cut_off_stragglers() {
  if (role_.asynchronous) return;
  tenders_.clear();
  if (job_.steps && role_.target) return;
  for (const auto& [ring, view] : manager_.views()) {
    if (!owes_commit(ring)) continue;
    actions_.emplace_back(Record{events::Rejected{view.committing().id, ring.realm, basis_.round,
                                                  "its commit is late, and the round has closed"}});
    links_.hang_up(ring);
  }
}

void Machine::close_round() {
  if (basis_.closing && tier_.is_root()) return conclude();
  cut_off_stragglers();
  for (events::Rejected& each : guard_.leave_out_outliers(commits_, basis_.round)) {
    participation_.note_outlier(each);
    actions_.emplace_back(Record{std::move(each)});
  }
  if (const std::size_t real = with_samples(commits_); !has_quorum(real)) {
    for (auto& [ring, commit] : commits_) commit.summary.shares.clear();
    if (!tier_.is_root()) return pass_up_round({});
    return finish_round(
        real == 0 ? "no samples"
                  : fmt::format("only {} had samples, which is no quorum", counted(real, "commit")));
  }
  guard_.remember(commits_);
  phase_ = Phase::folding;
  fold(role_.asynchronous ? buffered_terms(commits_, basis_.round) : fold_terms(commits_));
}

std::vector<events::Event> Machine::new_evaluations() {
  std::vector<events::Event> news;
  for (events::Eval& eval : evaluations(commits_, evaluated_)) {
    evaluated_ = eval.round;
    news.emplace_back(std::move(eval));
  }
  return news;
}

void Machine::credit_commits() {
  if (job_.compression == job::Compression::none) return;
  for (const auto& [ring, commit] : commits_) {
    if (!commit.summary.shares.empty()) credits_[ring] = commit.round;
  }
}

void Machine::finish_round(const std::optional<std::string>& unchanged) {
  const Round finished = basis_.round;
  const bool changed = !unchanged;
  std::vector<events::Event> news = new_evaluations();
  events::RoundEnd end = round_end(finished, commits_, now_ - opened_at_, role_.asynchronous);
  end.model_hash = events::hash_text(basis_.model_hash);
  end.bytes_flat = flat_bytes(commits_, manager_.tensors().value());
  static_cast<events::Traffic&>(end) = shards_.take_traffic();
  if (unchanged) end.note = *unchanged + ", so the model is unchanged";
  news.emplace_back(std::move(end));
  const auto futility = unchanged && !legacy_.last
                            ? participation_.count_idle_round(*unchanged, is_last(finished), absent().empty())
                            : std::nullopt;
  if (futility) {
    ledger_.record(std::move(news), now_);
    return fail(*futility);
  }
  basis_ = {finished.next(), basis_.model_hash, is_last(finished), beacon_.run};
  open_round(std::move(news), basis_.closing || finished.value % job_.checkpoint_every == 0, changed);
}

void Machine::send_beacon(const std::optional<TrainerId>& trainer) {
  const Duration period = heartbeat_period(job_.failure_timeout);
  if (!trainer) next_beacon_ = now_ + (shards_.all_here() ? period : std::min(period, calling_shards));
  actions_.emplace_back(Notify{trainer, beacon_});
}

}  // namespace fedring::roles::aggregator
