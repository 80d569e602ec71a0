#include "roles/aggregator/shards/shard_coordinator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <utility>

namespace fedring::roles::aggregator {

ShardCoordinator::ShardCoordinator(const job::Tier& tier, Incarnation incarnation, std::string address,
                                   Time now, Actions& actions)
    : job_(tier.job()),
      role_(tier.role()),
      actions_(actions),
      shards_{{0, {{}, incarnation, std::move(address)}}},
      ticked_at_(now),
      candidate_{incarnation.value} {}

// A refused process closes the connection itself, which makes sure that it has heard why.
void ShardCoordinator::register_shard(LinkId link, const RegisterShard& registration) {
  if (registration.coordinator != shards_.at(0).incarnation) {
    actions_.emplace_back(HangUp{link});
  } else if (const auto refusal = objection(registration)) {
    actions_.emplace_back(
        Log{fmt::format("refused a process as shard {}: {}", registration.shard, refusal->cause)});
    actions_.emplace_back(Command{link, *refusal});
  } else {
    if (shards_.contains(registration.shard)) drop(registration.shard, "it has started afresh");
    shards_[registration.shard] = {link, registration.incarnation, registration.address};
  }
}

std::optional<Shutdown> ShardCoordinator::objection(const RegisterShard& registration) const {
  using enum Exit::Outcome;
  if (registration.shards != role_.shards || registration.shard == 0 ||
      registration.shard >= registration.shards) {
    return Shutdown{bad_input, fmt::format("it is shard {} of {}, and the job of shard 0 has {}",
                                           registration.shard, registration.shards, role_.shards)};
  }
  if (const auto difference = job::difference(registration.settings, job::settings_of(job_)))
    return Shutdown{bad_input, "its job file is not that of shard 0: " + *difference};
  if (registration.folder != shards_.at(0).incarnation) {
    return Shutdown{bad_input,
                    "its --out is not the folder of shard 0; all shards write one checkpoint, so give them "
                    "one folder on a shared file system"};
  }
  const auto known = shards_.find(registration.shard);
  if (known != shards_.end() && known->second.incarnation > registration.incarnation)
    return Shutdown{failed, "a newer process runs as this shard"};
  return std::nullopt;
}

void ShardCoordinator::lose(LinkId link) {
  const auto found = std::ranges::find(shards_, link, [](const auto& entry) { return entry.second.link; });
  if (found != shards_.end()) drop(found->first, "its connection closed");
}

// A long gap between ticks means that this process did not run, which is not the shards' fault.
void ShardCoordinator::tick(Time now) {
  const Duration elapsed =
      std::min(now - std::exchange(ticked_at_, now), heartbeat_period(job_.failure_timeout));
  for (auto each = shards_.upper_bound(0); each != shards_.end();) {
    auto& [index, shard] = *each++;
    shard.silent += elapsed;
    if (shard.silent > job_.failure_timeout)
      drop(index, fmt::format("it was silent for {:g} s", job::in_seconds(job_.failure_timeout)));
  }
}

void ShardCoordinator::drop(std::uint64_t shard, const std::string& cause) {
  assert(shard != 0);
  actions_.emplace_back(HangUp{shards_.extract(shard).mapped().link});
  if (has_commanded_ && !loss_) loss_ = {shard, cause};
}

std::optional<std::uint64_t> ShardCoordinator::hear(const Reported& reported) {
  const auto found =
      std::ranges::find(shards_, reported.link, [](const auto& entry) { return entry.second.link; });
  if (found == shards_.end()) return std::nullopt;
  found->second.silent = {};
  const std::uint64_t shard = found->first;
  if (const auto* received = std::get_if<UploadReceived>(&reported.report)) {
    add(shard, *received);
  } else if (const auto* ready = std::get_if<ModelReady>(&reported.report)) {
    add(shard, *ready);
    unmask_if_due();
  } else if (const auto* written = std::get_if<Written>(&reported.report)) {
    if (written_.shards.insert(shard).second) written_.combined.state_hash += written->state_hash;
  }
  return shard;
}

// An upload whose parts name different rounds is treated as having no tensors.
void ShardCoordinator::add(std::uint64_t shard, const UploadReceived& part) {
  add(part);
  auto& [shards, whole, squares] = received_[part.upload];
  if (shards.empty()) whole.round = part.round;
  shards.insert(shard);
  squares[shard] = part.squares;
  whole.squares = 0;
  for (const auto& [each, sum] : squares) whole.squares += sum;
  whole.magnitudes.add(part.magnitudes);
  whole.finite = whole.finite && part.finite;
  whole.has_tensors = whole.has_tensors && part.has_tensors && whole.round == part.round;
}

void ShardCoordinator::add(std::uint64_t shard, const ModelReady& part) {
  add(part);
  if (part.candidate != candidate_ || !ready_.shards.insert(shard).second) return;
  ModelReady& whole = ready_.combined;
  whole.candidate = part.candidate;
  whole.digests += part.digests;
  whole.update = part.update;
  whole.magnitudes.add(part.magnitudes);
  whole.finite = whole.finite && part.finite;
}

void ShardCoordinator::add(const events::Traffic& traffic) {
  traffic_.bytes_up += traffic.bytes_up;
  traffic_.bytes_down += traffic.bytes_down;
}

void ShardCoordinator::command(const Order& order) {
  assert(all_here());
  has_commanded_ = true;
  for (const auto& [index, shard] : shards_) actions_.emplace_back(Command{shard.link, order});
}

void ShardCoordinator::aggregate(Aggregate order) {
  assert(!order.terms.empty());
  std::optional<secure::Unmasking> unmasking = std::exchange(order.unmasking, std::nullopt);
  if (std::exchange(terms_, order.terms) != order.terms) make(order);
  if (!unmasking) return;
  order.candidate = candidate_;
  order.unmasking = std::move(unmasking);
  unmask_order_ = std::move(order);
  unmask_if_due();
}

void ShardCoordinator::unmask_if_due() {
  if (!unmask_order_ || !is_all(ready_.shards)) return;
  ready_ = {};
  command(*unmask_order_);
  unmask_order_.reset();
}

std::optional<ModelReady> ShardCoordinator::model() const {
  return is_all(ready_.shards) ? std::optional(ready_.combined) : std::nullopt;
}

void ShardCoordinator::begin_round(BeginRound order, bool has_new_model,
                                   const std::function<bool(const UploadId&)>& kept) {
  order.candidate = candidate_ = has_new_model ? candidate_ : candidate_.next();
  terms_.clear();
  std::erase_if(received_, [&](const auto& entry) { return !kept(entry.first); });
  command(order);
}

std::optional<UploadReceived> ShardCoordinator::received(const UploadId& upload) const {
  const auto found = received_.find(upload);
  if (found == received_.end() || !is_all(found->second.shards)) return std::nullopt;
  return found->second.combined;
}

std::optional<std::uint64_t> ShardCoordinator::take_written() {
  if (!is_all(written_.shards)) return std::nullopt;
  return std::exchange(written_, {}).combined.state_hash;
}

void ShardCoordinator::shut_down(Exit::Outcome outcome, const std::string& cause) {
  for (const auto& [index, shard] : shards_) {
    if (index > 0) actions_.emplace_back(Command{shard.link, Shutdown{outcome, cause}});
  }
}

std::vector<std::string> ShardCoordinator::missing() const {
  std::vector<std::string> names;
  for (std::uint64_t index = 0; index < role_.shards; ++index) {
    if (!shards_.contains(index)) names.push_back(role_.shard_name(index));
  }
  return names;
}

std::vector<std::string> ShardCoordinator::addresses() const {
  std::vector<std::string> all;
  all.reserve(shards_.size());
  for (const auto& [index, shard] : shards_) all.push_back(shard.address);
  return all;
}

std::vector<std::string> ShardCoordinator::names_outside(const std::set<std::uint64_t>& shards) const {
  std::vector<std::string> names;
  for (const auto& [index, shard] : shards_) {
    if (!shards.contains(index)) names.push_back(role_.shard_name(index));
  }
  return names;
}

}  // namespace fedring::roles::aggregator
