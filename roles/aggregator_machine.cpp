#include "roles/aggregator_machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

using Outcome = Exit::Outcome;

constexpr int most_redials_in_vain = 10;

const Member& committer_of(const View& view) { return view.members[view.committer.value]; }

}  // namespace

Machine::Machine(const job::Job& job, Beginning beginning, Time now)
    : job_(job),
      beacon_{.incarnation = beginning.incarnation,
              .run = beginning.resumed ? beginning.resumed->run : RunId{beginning.incarnation.value},
              .address = beginning.address,
              .settings = job::settings_of(job),
              .failure_timeout = job.failure_timeout},
      resumed_(beginning.resumed.has_value()),
      has_init_(beginning.init.has_value()),
      evaluated_(beginning.evaluated),
      awaited_(beginning.resumed && !beginning.resumed->members.empty() ? beginning.resumed->members
                                                                        : job.expected_trainers()),
      manager_(job, beginning.incarnation, std::move(beginning.init), actions_),
      now_(now),
      next_beacon_(now),
      able_at_(now),
      model_(std::move(beginning.model)) {
  const Round finished = beginning.resumed ? beginning.resumed->finished : Round{};
  basis_ = {finished.next(), beginning.model_hash, finished.value == job.rounds, beacon_.run};
  std::erase_if(awaited_, [&](const TrainerId& id) { return job.role_in(id.realm) == nullptr; });
  if (model_.has_value()) {
    manager_.fix_tensors(beginning.tensors);
    actions_.emplace_back(FixTensors{beginning.tensors});
  }
}

Actions Machine::handle(const Input& input, Time now) {
  if (phase_ == Phase::ended) return {};
  now_ = now;
  std::visit([this](const auto& alternative) { on(alternative); }, input);
  // Most heartbeats change nothing, and a large job has many of them.
  if (!std::holds_alternative<Heard>(input) || !actions_.empty()) advance();
  return std::exchange(actions_, {});
}

Beacon Machine::will() const {
  return {beacon_.incarnation, beacon_.run, Beacon::State::gone, {}, {}, job_.failure_timeout};
}

void Machine::on(const Tick& /*tick*/) {
  if (now_ >= next_beacon_) send_beacon();
  manager_.tick(now_);
  watch_committers();

  const bool in_join_wait =
      phase_ == Phase::gathering && gathering_since_ && now_ - *gathering_since_ < job_.aggregator.join_wait;
  if (in_join_wait || phase_ == Phase::loading || able_rings() >= job_.aggregator.quorum) able_at_ = now_;
  if (now_ - able_at_ > job_.abandon_timeout) {
    fail(fmt::format("gave up after {:g} s without a quorum (abandon_timeout_s), waiting for {}",
                     job::in_seconds(job_.abandon_timeout), listing(waiting_for())));
  }
}

void Machine::on(const BrokerUp& /*up*/) { send_beacon(); }

void Machine::on(const BrokerDown& /*down*/) { manager_.lose_broker(); }

void Machine::on(const Stop& stop) { end(Beacon::State::gone, Outcome::stopped, stop.cause); }

void Machine::on(const Broke& broke) { fail(broke.cause); }

void Machine::on(const Heard& heard) {
  const Presence& presence = heard.presence;
  if (presence.state == Presence::State::alive && presence.aggregator != beacon_.incarnation)
    send_beacon(presence.id);
  manager_.hear(presence, now_);
}

// A restart supersedes the process that it replaces. A second, separate run must not disturb the first.
void Machine::on(const Sighted& sighted) {
  const Beacon& other = sighted.beacon;
  if (other.state != Beacon::State::serving) return;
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
  if (const auto* hello = std::get_if<Hello>(&received.message)) return greet(received, *hello);
  const auto uplink =
      std::ranges::find(uplinks_, received.link, [](const auto& entry) { return entry.second.link; });
  if (uplink == uplinks_.end()) {
    actions_.emplace_back(HangUp{received.link});
  } else if (const auto* commit = std::get_if<Commit>(&received.message)) {
    take_commit(RingId(uplink->first), *commit, received);
  } else {
    take_seed(uplink->first, received);
  }
}

void Machine::on(const LinkLost& lost) {
  std::erase_if(uplinks_, [&](const auto& entry) { return entry.second.link == lost.link; });
}

bool Machine::is_committer(const Hello& hello) const {
  const auto view = manager_.views().find(manager_.ring_of(hello.id));
  return view != manager_.views().end() && committer_of(view->second).id == hello.id &&
         committer_of(view->second).incarnation == hello.incarnation;
}

void Machine::greet(const Received& received, const Hello& hello) {
  const LinkId link = received.link;
  const RingId ring = manager_.ring_of(hello.id);
  const auto old = uplinks_.find(ring);
  if (!is_committer(hello) || (old != uplinks_.end() && old->second.link > link)) {
    actions_.emplace_back(HangUp{link});
    return;
  }
  if (old != uplinks_.end()) hang_up(ring);
  Uplink& uplink = uplinks_[ring] = {link, hello};
  if (phase_ == Phase::open) offer_round(ring, uplink);
  note_redial(ring, hello, received.uploaded);
}

// A link that connects and then drops before a chunk is through is no better than none.
void Machine::note_redial(const RingId& ring, const Hello& hello, std::optional<std::uint64_t> uploaded) {
  const bool downloads = phase_ == Phase::open && hello.held != basis_;
  const auto downloaded =
      downloads ? std::optional(hello.download ? hello.download->bytes : 0) : std::nullopt;
  const Redials last = std::exchange(redials_[ring], {{basis_.round, downloaded, uploaded}});
  if ((!downloaded && !uploaded) || last.place != redials_[ring].place) return;
  redials_[ring].in_vain = last.in_vain + 1;
  if (redials_[ring].in_vain % most_redials_in_vain == 0) {
    manager_.expel(hello.id, "its link to the aggregator keeps dropping before 1 MiB is through", now_);
  }
}

void Machine::hang_up(const RingId& ring) {
  actions_.emplace_back(HangUp{uplinks_.at(ring).link});
  uplinks_.erase(ring);
}

void Machine::take_seed(const RingId& ring, const Received& seed) {
  if (phase_ != Phase::seeding || seed.link != seeder_) return;
  if (!seed.finite) {
    return manager_.refuse(Member(committer_of(manager_.views().at(ring))), true,
                           "its first model holds NaN or Inf");
  }
  model_ = seed.tensors;
  basis_.model_hash = seed.hash;
  start_rounds();
}

// The first whole commit of a ring wins. Any other is a repeat, or meant for a round that is over.
void Machine::take_commit(const RingId& ring, const Commit& commit, const Received& received) {
  if (phase_ != Phase::open || !released_ || commit.basis != basis_ || commits_.contains(ring)) return;
  const TrainerId committer = uplinks_.at(ring).hello.id;
  const auto reject = [&](const TrainerId& trainer, const std::string& cause) {
    actions_.emplace_back(Record{events::Rejected{trainer, trainer.realm, basis_.round, cause}});
  };
  actions_.emplace_back(Tell{received.link, Receipt{}});
  redials_.erase(ring);
  Counted& entry = commits_[ring] = {committer};
  if (!speaks_for_itself(commit.summary, ring))
    return reject(committer, "its commit names the wrong trainers");
  for (const TrainerId& trainer : commit.summary.rejected) reject(trainer, "its update holds NaN or Inf");
  for (const TrainerId& trainer : commit.summary.late)
    reject(trainer, "it was still training when its ring closed for the deadline");
  for (const TrainerId& trainer : commit.summary.drifted)
    reject(trainer, "the same gradients gave it other parameters than a ring-mate, whose were taken");
  if (!received.finite) return reject(committer, "its commit holds NaN or Inf");
  entry = {committer, commit.summary, received.tensors};
}

void Machine::advance() {
  if (phase_ == Phase::ended) return;
  for (auto each = uplinks_.begin(); each != uplinks_.end();) {
    const auto& [ring, uplink] = *each++;
    if (!is_committer(uplink.hello)) hang_up(RingId(ring));
  }
  if (phase_ == Phase::gathering && gathered()) begin();
  if (phase_ != Phase::seeding && phase_ != Phase::open) return;

  // When the round cannot close with the rings that it has, letting others in holds nobody up.
  const auto uncounted = [&](const RingId& ring) { return !commits_.contains(ring); };
  const auto working =
      std::ranges::count_if(manager_.views(), [&](const auto& entry) { return uncounted(entry.first); });
  if (commits_.size() + working < job_.aggregator.quorum) {
    manager_.rescue(basis_.round, now_,
                    [&](const RingId& ring) { return uncounted(ring) && !manager_.views().contains(ring); });
  }
  if (phase_ == Phase::seeding) {
    ask_for_seed();
  } else if (round_complete()) {
    close_round();
  }
}

// A member that outlived the last aggregator needs only a moment to find this one. A trainer that the job
// expects may still have to be started.
bool Machine::awaits(const TrainerId& id) const {
  if (const auto known = manager_.trainers().find(id);
      known != manager_.trainers().end() && !known->second.lost)
    return false;
  const Duration to_come_back = resumed_ ? job_.failure_timeout + reconnect_time : Duration{};
  const bool expected = id.index < job_.role_in(id.realm)->realms.at(id.realm);
  return now_ - gathering_since_.value_or(now_) <
         std::max(to_come_back, expected ? job_.aggregator.join_wait : Duration{});
}

bool Machine::gathered() const {
  if (!manager_.listening(now_) ||
      std::ranges::any_of(awaited_, [this](const TrainerId& id) { return awaits(id); }))
    return false;
  std::set<RingId> rings;
  for (const auto& [id, trainer] : manager_.trainers()) rings.insert(manager_.ring_of(id));
  return rings.size() >= job_.aggregator.quorum || basis_.closing;
}

void Machine::begin() {
  if (model_.has_value()) return start_rounds();
  const job::Tensors tensors = manager_.trainers().begin()->second.tensors;
  manager_.fix_tensors(tensors);
  actions_.emplace_back(FixTensors{tensors});
  phase_ = has_init_ ? Phase::loading : Phase::seeding;
  if (has_init_) {
    actions_.emplace_back(LoadInit{});
  } else {
    manager_.admit(basis_.round, now_);
  }
}

void Machine::on(const InitLoaded& loaded) {
  model_ = loaded.model;
  basis_.model_hash = loaded.hash;
  start_rounds();
}

// Always from the first ring, however slow it is, so that the first model does not depend on timing.
void Machine::ask_for_seed() {
  if (manager_.views().empty()) return;
  const auto first = uplinks_.find(manager_.views().begin()->first);
  if (first == uplinks_.end() || first->second.link == seeder_) return;
  seeder_ = first->second.link;
  actions_.emplace_back(Tell{seeder_, SeedRequest{}});
}

void Machine::start_rounds() {
  actions_.emplace_back(Record{events::Start{.round = basis_.round, .resumed = resumed_}});
  open_round({}, !resumed_);
}

// This is the round boundary. The download overlaps the checkpoint, but training waits for it: a trainer's
// optimiser cannot be wound back if the round before is lost.
void Machine::open_round(std::vector<events::Event> news, bool save) {
  phase_ = Phase::open;
  opened_at_ = now_;
  released_ = !save;
  commits_.clear();
  manager_.admit(basis_.round, now_);
  if (save) {
    Progress progress{beacon_.run, basis_.round.previous(), basis_.model_hash};
    for (const auto& [id, trainer] : manager_.trainers()) {
      if (trainer.admitted) progress.members.push_back(id);
    }
    actions_.emplace_back(Save{std::move(progress), model_, std::move(news)});
  } else {
    for (events::Event& event : news) actions_.emplace_back(Record{std::move(event)});
  }
  for (auto& [ring, uplink] : uplinks_) offer_round(ring, uplink);
}

void Machine::offer_round(const RingId& ring, Uplink& uplink) {
  const bool with_model = std::exchange(uplink.hello.held, basis_) != basis_;
  const Open open{basis_,    manager_.views().at(ring).number, with_model,
                  released_, commits_.contains(ring),          time_left()};
  actions_.emplace_back(Tell{uplink.link, open, with_model ? model_ : Payload{}});
}

void Machine::on(const Saved& /*saved*/) {
  released_ = true;
  for (const auto& [ring, uplink] : uplinks_) actions_.emplace_back(Tell{uplink.link, Release{basis_.round}});
}

// The closing round has neither deadline nor target, since every trainer is to get the final model.
std::optional<Duration> Machine::time_left() const {
  if (!job_.aggregator.deadline || basis_.closing) return std::nullopt;
  return std::max(opened_at_ + *job_.aggregator.deadline - now_, Duration{});
}

bool Machine::round_complete() const {
  if (!released_) return false;
  const auto committed = [&](const auto& entry) { return commits_.contains(entry.first); };
  const bool all_in = std::ranges::all_of(manager_.views(), committed);
  if (basis_.closing) return all_in;
  if (all_in) return commits_.size() >= job_.aggregator.quorum;
  // An empty commit is quick to make, and must not crowd out a real one.
  const std::size_t real = with_samples(commits_);
  return (job_.aggregator.target && real >= *job_.aggregator.target) ||
         (time_left() == Duration{} && real >= job_.aggregator.quorum);
}

// Whatever a straggler's link still carries is stale, and would keep an old model in memory. Its committer
// dials again at once.
void Machine::cut_off_stragglers() {
  for (const auto& [ring, view] : manager_.views()) {
    if (commits_.contains(ring)) continue;
    const TrainerId& committer = committer_of(view).id;
    actions_.emplace_back(Record{events::Rejected{committer, ring.realm, basis_.round,
                                                  "its commit is late, and the round has closed"}});
    if (uplinks_.contains(ring)) hang_up(ring);
  }
}

void Machine::close_round() {
  if (basis_.closing) {
    if (auto eval = new_evaluation()) actions_.emplace_back(Record{*std::move(eval)});
    actions_.emplace_back(Record{
        events::Done{.round = basis_.round.previous(), .model_hash = events::hash_text(basis_.model_hash)}});
    return end(Beacon::State::done, Outcome::done, "the job is done");
  }
  cut_off_stragglers();
  if (const std::size_t real = with_samples(commits_); real < job_.aggregator.quorum) {
    for (auto& [ring, commit] : commits_) commit.summary.shares.clear();
    return finish_round(
        real == 0 ? "no samples, so the model is unchanged"
                  : fmt::format("only {} had samples, which is no quorum, so the model is unchanged",
                                counted(real, "commit")));
  }
  phase_ = Phase::folding;
  actions_.emplace_back(Fold{model_, fold_terms(commits_), job_.aggregator.learning_rate});
}

std::optional<events::Eval> Machine::new_evaluation() const {
  const Round round = basis_.round.previous();
  return round > evaluated_ ? evaluation(round, commits_) : std::nullopt;
}

void Machine::on(const Folded& folded) {
  model_ = folded.model;
  basis_.model_hash = folded.hash;
  finish_round();
}

void Machine::finish_round(std::optional<std::string> note) {
  const Round finished = basis_.round;
  std::vector<events::Event> news;
  if (auto eval = new_evaluation()) news.emplace_back(*std::move(eval));
  events::RoundEnd end = round_end(finished, commits_, now_ - opened_at_, basis_.model_hash);
  end.note = std::move(note);
  news.emplace_back(std::move(end));
  basis_ = {finished.next(), basis_.model_hash, finished.value == job_.rounds, beacon_.run};
  open_round(std::move(news), basis_.closing || finished.value % job_.checkpoint_every == 0);
}

// A committer may reach the broker and not the aggregator. Its heartbeats must not hold the round for ever.
void Machine::watch_committers() {
  auto before = std::exchange(unlinked_since_, {});
  if (!manager_.listening(now_)) return;
  std::vector<TrainerId> unreachable;
  for (const auto& [ring, view] : manager_.views()) {
    if (uplinks_.contains(ring)) continue;
    const TrainerId& committer = committer_of(view).id;
    const Time since = unlinked_since_[committer] = before.try_emplace(committer, now_).first->second;
    if (now_ - since > job_.failure_timeout + reconnect_time) unreachable.push_back(committer);
  }
  for (const TrainerId& id : unreachable)
    manager_.expel(id, "it cannot reach the aggregator at " + beacon_.address, now_);
}

std::size_t Machine::able_rings() const {
  return commits_.size() + std::ranges::count_if(uplinks_, [&](const auto& entry) {
           const auto redials = redials_.find(entry.first);
           return !commits_.contains(entry.first) &&
                  (redials == redials_.end() || redials->second.in_vain < 2);
         });
}

std::vector<std::string> Machine::waiting_for() const {
  if (!manager_.listening(now_)) return {"broker"};
  std::vector<std::string> names;
  for (const auto& [ring, view] : manager_.views()) {
    if (commits_.contains(ring)) continue;
    const std::size_t before = names.size();
    for (const Member& member : view.members) {
      if (manager_.trainers().at(member.id).training) names.push_back(member.id.text());
    }
    if (names.size() == before) names.push_back(committer_of(view).id.text());
  }
  if (names.empty() && phase_ != Phase::loading && phase_ != Phase::folding && phase_ != Phase::ended) {
    for (const TrainerId& id : phase_ == Phase::gathering ? awaited_ : job_.expected_trainers()) {
      const auto known = manager_.trainers().find(id);
      const bool here =
          known != manager_.trainers().end() && (known->second.admitted || phase_ == Phase::gathering);
      if (!here) names.push_back(id.text());
    }
  }
  return names;
}

Roster Machine::roster() const {
  Roster roster{.waiting_for = waiting_for()};
  for (const std::string& realm : job_.realms()) roster.realms[realm];
  for (const auto& [id, trainer] : manager_.trainers()) {
    Roster::Realm& realm = roster.realms[id.realm];
    (trainer.admitted ? realm.trainers : realm.pending).push_back(id);
  }
  for (const auto& [ring, view] : manager_.views())
    roster.realms[ring.realm].committers.push_back(committer_of(view).id);
  return roster;
}

void Machine::send_beacon(const std::optional<TrainerId>& trainer) {
  if (!trainer) next_beacon_ = now_ + heartbeat_period(job_.failure_timeout);
  actions_.emplace_back(Notify{trainer, beacon_});
}

void Machine::fail(const std::string& cause) {
  const bool saving = phase_ == Phase::open && !released_;
  actions_.emplace_back(Record{events::Failed{saving ? basis_.round.previous() : basis_.round, cause}});
  end(Beacon::State::failed, Outcome::failed, cause);
}

void Machine::end(Beacon::State state, Outcome outcome, const std::string& cause) {
  phase_ = Phase::ended;
  beacon_.state = state;
  beacon_.cause = cause;
  send_beacon();
  actions_.emplace_back(Exit{outcome, cause});
}

}  // namespace fedring::roles::aggregator
