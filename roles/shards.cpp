#include "roles/shards.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::roles::aggregator {

using Outcome = Exit::Outcome;

Shards::Shards(const job::Tier& tier, const Beacon& beacon, Actions& actions)
    : job_(tier.job()),
      role_(tier.role()),
      beacon_(beacon),
      actions_(actions),
      seats_{{0, {{}, beacon.incarnation, beacon.address}}},
      edition_{beacon.incarnation.value} {}

std::optional<Dismiss> Shards::objection(const Enlist& enlist) const {
  if (enlist.shards != role_.shards || enlist.shard == 0 || enlist.shard >= enlist.shards) {
    return Dismiss{Outcome::bad_input, fmt::format("it is shard {} of {}, and the job of shard 0 has {}",
                                                   enlist.shard, enlist.shards, role_.shards)};
  }
  if (const auto difference = job::difference(enlist.settings, beacon_.settings))
    return Dismiss{Outcome::bad_input, "its job file is not that of shard 0: " + *difference};
  if (enlist.folder != beacon_.incarnation) {
    return Dismiss{Outcome::bad_input,
                   "its --out is not the folder of shard 0; all shards write one checkpoint, so give them "
                   "one folder on a shared file system"};
  }
  const auto seat = seats_.find(enlist.shard);
  if (seat != seats_.end() && seat->second.incarnation > enlist.incarnation)
    return Dismiss{Outcome::failed, "a newer process runs as this shard"};
  return std::nullopt;
}

// Whoever is refused hangs up, which makes sure that it has heard why.
void Shards::enlist(LinkId link, const Enlist& enlist) {
  if (enlist.lead != beacon_.incarnation) {
    actions_.emplace_back(HangUp{link});
  } else if (const auto refusal = objection(enlist)) {
    actions_.emplace_back(
        Log{fmt::format("refused a process as shard {}: {}", enlist.shard, refusal->cause)});
    actions_.emplace_back(Command{link, *refusal});
  } else {
    if (seats_.contains(enlist.shard)) vacate(enlist.shard, "it has started afresh");
    seats_[enlist.shard] = {link, enlist.incarnation, enlist.address};
  }
}

void Shards::vacate(std::uint64_t shard, const std::string& cause) {
  actions_.emplace_back(HangUp{seats_.extract(shard).mapped().link});
  if (commanded_ && !loss_) loss_ = {shard, cause};
}

void Shards::lose(LinkId link) {
  const auto seat = std::ranges::find(seats_, link, [](const auto& entry) { return entry.second.link; });
  if (seat != seats_.end()) vacate(seat->first, "its connection closed");
}

void Shards::tick(Duration elapsed) {
  for (auto each = seats_.upper_bound(0); each != seats_.end();) {
    auto& [shard, seat] = *each++;
    if (seat.silent += elapsed; seat.silent > job_.failure_timeout)
      vacate(shard, fmt::format("it was silent for {:g} s", job::in_seconds(job_.failure_timeout)));
  }
}

std::optional<std::uint64_t> Shards::hear(const Reported& reported) {
  const auto seat =
      std::ranges::find(seats_, reported.link, [](const auto& entry) { return entry.second.link; });
  if (seat == seats_.end()) return std::nullopt;
  seat->second.silent = {};
  const std::uint64_t shard = seat->first;
  if (const auto* holds = std::get_if<Holds>(&reported.report)) {
    count(*holds);
    Answers& answers = held_[holds->upload];
    if (answers.shards.empty()) answers.upload.round = holds->round;
    answers.shards.insert(shard);
    answers.upload.magnitudes.add(holds->magnitudes);
    answers.upload.finite = answers.upload.finite && holds->finite;
    answers.upload.has_tensors =
        answers.upload.has_tensors && holds->has_tensors && answers.upload.round == holds->round;
  } else if (const auto* made = std::get_if<Made>(&reported.report)) {
    count(*made);
    if (made->edition == edition_ && made_.shards.insert(shard).second) {
      made_.seals += made->seals;
      made_.tensors = made->tensors;
      made_.magnitudes.add(made->magnitudes);
      made_.finite = made_.finite && made->finite;
    }
  } else if (const auto* written = std::get_if<Written>(&reported.report)) {
    if (written_.shards.insert(shard).second) written_.seals += {.state = written->state_hash};
  }
  return shard;
}

std::vector<std::string> Shards::missing() const {
  std::vector<std::string> names;
  for (std::uint64_t shard = 0; shard < role_.shards; ++shard) {
    if (!seats_.contains(shard)) names.push_back(role_.shard_name(shard));
  }
  return names;
}

std::vector<std::string> Shards::addresses() const {
  std::vector<std::string> all;
  all.reserve(seats_.size());
  for (const auto& [shard, seat] : seats_) all.push_back(seat.address);
  return all;
}

void Shards::command(const Order& order) {
  commanded_ = true;
  for (const auto& [shard, seat] : seats_) actions_.emplace_back(Command{seat.link, order});
}

std::optional<Made> Shards::made() const {
  if (!from_all(made_)) return std::nullopt;
  return Made{.edition = edition_,
              .seals = made_.seals,
              .tensors = made_.tensors,
              .magnitudes = made_.magnitudes,
              .finite = made_.finite};
}

void Shards::turn(Turn turn, bool to_the_made, const std::function<bool(const UploadId&)>& last) {
  turn.edition = edition_ = to_the_made ? edition_ : edition_.next();
  std::erase_if(held_, [&](const auto& entry) { return !last(entry.first); });
  command(turn);
}

std::optional<std::uint64_t> Shards::take_written() {
  return from_all(written_) ? std::optional(std::exchange(written_, {}).seals.state) : std::nullopt;
}

void Shards::dismiss(Outcome outcome, const std::string& cause) {
  for (const auto& [shard, seat] : seats_) {
    if (shard > 0) actions_.emplace_back(Command{seat.link, Dismiss{outcome, cause}});
  }
}

std::vector<std::string> Shards::owing(bool writing) const {
  std::vector<std::string> names;
  for (const auto& [shard, seat] : seats_) {
    if (!(writing ? written_ : made_).shards.contains(shard)) names.push_back(role_.shard_name(shard));
  }
  return names;
}

std::optional<Holds> Shards::hold(const UploadId& upload) const {
  const auto found = held_.find(upload);
  return found != held_.end() && from_all(found->second) ? std::optional(found->second.upload) : std::nullopt;
}

void Shards::count(const events::Traffic& traffic) {
  traffic_.bytes_up += traffic.bytes_up;
  traffic_.bytes_down += traffic.bytes_down;
}

events::Traffic Shards::take_traffic() { return std::exchange(traffic_, {}); }

}  // namespace fedring::roles::aggregator
