#include "roles/aggregator/requests/sums.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace fedring::roles::aggregator {
namespace {

std::string text_of_sum(const SumId& id) {
  return fmt::format("sum {} {}", id.number + 1,
                     id.round ? fmt::format("of round {}", id.round.value) : "before the first round");
}

/// In the order of the trainers, so the bits do not depend on who came first.
SumRecord added_up(const SumId& id, const std::map<TrainerId, Arrays>& parts) {
  SumRecord sum{id};
  for (const auto& [trainer, arrays] : parts) {
    sum.trainers.push_back(trainer);
    sum.hashes.push_back(hash_of(arrays));
    for (const auto& [name, array] : arrays) {
      const auto [entry, is_first] = sum.totals.try_emplace(name, array);
      if (is_first) continue;
      Array& total = entry->second;
      std::ranges::transform(total.values, array.values, total.values.begin(), std::plus{});
      total.is_integer =
          total.is_integer && array.is_integer && std::ranges::all_of(total.values, [](double each) {
            return std::abs(each) < largest_exact_integer;
          });
    }
  }
  return sum;
}

}  // namespace

bool Sums::is_current(const SumId& id) const {
  if (!id.round) return is_gathering_;
  return rounds_.state() == RoundState::open && id.round == run_.round() &&
         id.model_hash == run_.base_version().model_hash;
}

std::optional<std::string> Sums::objection_to(const SumId& id) const {
  if (!id.round && !is_gathering_) return "the job has begun, and its other trainers have made no such sum";
  if (!id.round) return std::nullopt;
  const auto selects = [](const job::AggregatorRole& role) { return role.select.has_value(); };
  if (!tier_.role().asynchronous && std::ranges::none_of(tier_.job().middles, selects)) return std::nullopt;
  return "in the asynchronous mode, or if a middle aggregator selects, sums can be made only before the loop";
}

std::optional<std::string> Sums::hear(const TrainerId& trainer, const SumRequest& request, Time now) {
  const SumId& id = request.id;
  if (id == saving_) return std::nullopt;
  if (const auto cause = objection_to(id)) {
    refuse(trainer, id, *cause);
    return std::nullopt;
  }
  if (!is_current(id)) {
    if (rounds_.state() == RoundState::open)
      actions_.emplace_back(Notify{trainer, SumReply{id, SumReply::State::missed}});
    return std::nullopt;
  }
  if (!open_ || !is_current(open_->id) || id.number < open_->id.number) {
    // The trainers need the other half of the round's time for training.
    const std::optional<Duration> time_left = id.round ? rounds_.time_left(now) : std::nullopt;
    open_ = OpenSum{id, now, time_left ? now + *time_left / 2 : Time::max()};
  }
  if (id == open_->id && open_->attempt) {
    open_->attempt->hear(trainer, request.masked, now);
    return advance_attempt(now);
  }
  if (id != open_->id || open_->parts.contains(trainer)) return std::nullopt;
  if (request.arrays) return add(trainer, *request.arrays);
  actions_.emplace_back(Notify{trainer, SumReply{id, SumReply::State::wanted}});
  return std::nullopt;
}

std::optional<std::string> Sums::add(const TrainerId& trainer, const Arrays& arrays) {
  std::map<TrainerId, Arrays>& parts = open_.value().parts;
  if (!parts.empty()) {
    const auto& [first, theirs] = *parts.begin();
    if (const auto unlike = difference(arrays, trainer.text(), theirs, first.text()))
      return fmt::format("the trainers disagree on {}: {}", text_of_sum(open_.value().id), *unlike);
  }
  const auto in_realm = std::distance(parts.lower_bound({trainer.realm, 0}),
                                      parts.upper_bound({trainer.realm, job::max_trainer_index}));
  if (static_cast<std::size_t>(in_realm) < job::most_in_a_realm) parts[trainer] = arrays;
  return std::nullopt;
}

void Sums::hear(const TrainerHeartbeat& heartbeat) {
  const bool has_joined = heartbeat.state == TrainerHeartbeat::State::alive;
  const bool has_gone = !has_joined && heartbeat.state != TrainerHeartbeat::State::gathering;
  if (has_gone && open_ && open_->parts.contains(heartbeat.id) && tier_.job().privacy.threshold) {
    open_->attempt ? open_->attempt->note_departure(heartbeat.id) : void(open_->parts.erase(heartbeat.id));
  }
  if (!open_ || !has_joined || heartbeat.id.is_aggregator()) return;
  if (open_->id.round && heartbeat.past_sums != open_->id.round) return;
  if (open_->passed.size() < job::most_trainers) open_->passed.insert(heartbeat.id);
}

// A trainer that the last sum had to do without is not waited for again.
std::vector<TrainerId> Sums::invited(Time now) const {
  std::vector<TrainerId> ids;
  if (!open_.value().id.round) {
    const bool is_within_wait = now - open_.value().opened_at < tier_.role().join_wait;
    ids = last_trainers_ ? *last_trainers_ : tier_.job().expected_trainers();
    std::erase_if(ids, [&](const TrainerId& id) {
      return members_.is_revoked(id) || !(is_within_wait || expected_.expects_soon(id, now));
    });
    return ids;
  }
  for (const auto& [ring, view] : members_.views()) {
    if (!rounds_.owes_commit(ring)) continue;
    for (const Member& member : view.members) {
      const std::size_t before = ids.size();
      const Roster below = members_.trainers().at(member.id).below.value_or(Roster{});
      for (const auto& [name, realm] : below.realms)
        ids.insert(ids.end(), realm.trainers.begin(), realm.trainers.end());
      if (ids.size() == before)
        ids.push_back(member.id);  // A middle aggregator may have yet to admit its own.
    }
  }
  return ids;
}

std::vector<TrainerId> Sums::awaited(Time now) const {
  if (!open_ || !is_current(open_->id)) return {};
  std::vector<TrainerId> ids = invited(now);
  std::erase_if(
      ids, [this](const TrainerId& id) { return open_->parts.contains(id) || open_->passed.contains(id); });
  return ids;
}

std::vector<TrainerId> Sums::callers() const {
  std::vector<TrainerId> ids;
  if (!open_) return ids;
  for (const auto& [trainer, arrays] : open_->parts) ids.push_back(trainer);
  return ids;
}

std::optional<TrainerId> Sums::one_of_a_ring_that_passed(const std::set<RingId>& present) const {
  for (const TrainerId& id : open_.value().passed) {
    if (!present.contains(ring_at_root(id))) return id;
  }
  for (const auto& [ring, commit] : rounds_.commits()) {
    if (!present.contains(ring)) return commit.upload.sender;
  }
  return std::nullopt;
}

std::optional<std::string> Sums::tick(Time now) {
  if (open_ && !is_current(open_->id)) open_.reset();
  if (!open_ || open_->parts.empty() || !members_.listening(now)) return std::nullopt;
  if (open_->attempt) return advance_attempt(now);
  std::set<RingId> present;
  for (const auto& [trainer, arrays] : open_->parts) present.insert(ring_at_root(trainer));
  const std::vector<TrainerId> missing = awaited(now);
  std::set<RingId> whole = present;
  for (const TrainerId& id : missing) whole.erase(ring_at_root(id));

  const bool meets_target = open_->id.round && tier_.role().target && whole.size() >= *tier_.role().target;
  if (present.size() >= expected_.quorum() && (missing.empty() || meets_target || now >= open_->deadline))
    return close(now);
  const std::optional<TrainerId> passer = missing.empty() ? one_of_a_ring_that_passed(present) : std::nullopt;
  if (passer) refuse_callers(fmt::format("{} has gone on without it, so it has no quorum", passer->text()));
  return std::nullopt;
}

void Sums::refuse_callers(const std::string& cause) {
  const OpenSum sum = std::exchange(open_, std::nullopt).value();
  for (const auto& [trainer, arrays] : sum.parts) refuse(trainer, sum.id, cause);
}

std::optional<std::string> Sums::close(Time now) {
  SumRecord sum = added_up(open_.value().id, open_.value().parts);
  if (!tier_.job().privacy.threshold) return save(std::move(sum));
  open_.value().attempt = std::make_shared<SecureSum>(tier_.job(), means_, run_.base_version().run,
                                                      std::move(sum), now, actions_);
  return std::nullopt;
}

// Once an attempt is dropped, the sum waits and closes as before, without the trainers that have gone silent.
std::optional<std::string> Sums::advance_attempt(Time now) {
  const std::shared_ptr<SecureSum> attempt = open_.value().attempt;
  if (const auto& sum = attempt->result()) return save(*sum);
  if (const auto& cause = attempt->failure()) {
    refuse_callers(*cause);
    return std::nullopt;
  }
  const std::vector<TrainerId> silent = attempt->silent(now);
  for (const TrainerId& trainer : silent) open_.value().parts.erase(trainer);
  if (attempt->is_lost() || !silent.empty()) open_.value().attempt.reset();
  return std::nullopt;
}

std::optional<std::string> Sums::save(SumRecord sum) {
  open_.reset();
  if (const auto fault = fault_in(sum.totals))
    return fmt::format("the total of {} overflows: {}", text_of_sum(sum.id), *fault);
  saving_ = sum.id;
  if (!sum.id.round) last_trainers_ = sum.trainers;
  actions_.emplace_back(SaveSum{std::move(sum)});
  return std::nullopt;
}

// The trainers could not begin their loops while they waited here, so the first round waits for them anew.
void Sums::note_saved(const SumRecord& sum, Time now) {
  saving_.reset();
  events::Sum event{.round = sum.id.round, .number = sum.id.number + 1, .trainers = sum.trainers};
  for (const auto& [name, total] : sum.totals) event.names.push_back(name);
  actions_.emplace_back(Record{std::move(event)});
  for (const TrainerId& trainer : sum.trainers) {
    if (!sum.id.round) expected_.expect_soon(trainer, now);
    answer(trainer, sum);
  }
}

void Sums::answer(const TrainerId& trainer, const SumRecord& sum) {
  SumReply reply{sum.id, SumReply::State::done, sum.totals, sum.trainers};
  if (const auto own = std::ranges::lower_bound(sum.trainers, trainer);
      own != sum.trainers.end() && *own == trainer && !tier_.job().privacy.threshold)
    reply.own_hash = sum.hashes.at(own - sum.trainers.begin());
  actions_.emplace_back(Notify{trainer, std::move(reply)});
}

void Sums::refuse(const TrainerId& trainer, const SumId& id, const std::string& cause) {
  const std::string text = fmt::format("its {} cannot be made: {}", text_of_sum(id), cause);
  actions_.emplace_back(Record{events::Rejected{trainer, trainer.realm, id.round, text}});
  actions_.emplace_back(
      Notify{trainer, SumReply{.id = id, .state = SumReply::State::refused, .cause = text}});
}

}  // namespace fedring::roles::aggregator
