#include "roles/shard/worker_machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::shard_worker {

using Outcome = Exit::Outcome;

Actions Machine::handle(const Input& input, Time now) {
  if (ended_) return {};
  coordinator_heard_ += time_frozen(now - std::exchange(now_, now));
  std::visit([this](const auto& alternative) { on(alternative); }, input);
  return std::exchange(actions_, {});
}

void Machine::on(const Tick& /*tick*/) {
  if (joined_ && now_ >= next_heartbeat_) {
    next_heartbeat_ = now_ + heartbeat_period(coordinator_.failure_timeout);
    actions_.emplace_back(Report{ShardHeartbeat{}});
  }
  if (now_ - coordinator_heard_ > job_.abandon_timeout) {
    exit(Outcome::failed, fmt::format("gave up after {:g} s without shard 0 (abandon_timeout_s)",
                                      job::in_seconds(job_.abandon_timeout)));
  }
}

void Machine::on(const AggregatorHeard& heard) {
  const AggregatorHeartbeat& heartbeat = heard.heartbeat;
  if (!heartbeat.realm.empty()) return;
  if (joined_ && heartbeat.incarnation != coordinator_.incarnation) return;
  if (heartbeat.state == AggregatorHeartbeat::State::done) return exit(Outcome::done, "the job is done");
  if (heartbeat.state == AggregatorHeartbeat::State::failed)
    return exit(Outcome::failed, "the job failed: " + printable(heartbeat.cause));
  if (heartbeat.state == AggregatorHeartbeat::State::gone) return;
  coordinator_heard_ = now_;
  if (std::exchange(joined_, true)) return;
  coordinator_ = heartbeat;
  next_heartbeat_ = now_;
  actions_.emplace_back(
      Join{heartbeat.address,
           {shard_, job_.aggregator.shards, incarnation_, heartbeat.incarnation, job::settings_of(job_)}});
}

void Machine::on(const Ordered& ordered) {
  coordinator_heard_ = now_;
  failures_ = 0;
  if (const auto* shutdown = std::get_if<Shutdown>(&ordered.order))
    return exit(shutdown->outcome, printable(shutdown->cause));
  actions_.emplace_back(Obey{ordered.order});
}

void Machine::on(const CoordinatorLost& lost) {
  joined_ = false;
  actions_.emplace_back(Leave{});
  if (++failures_ == 1)
    actions_.emplace_back(
        Log{fmt::format("lost shard 0 at {}: {}; waiting for it", coordinator_.address, lost.cause)});
}

void Machine::on(const FatalError& error) {
  if (joined_) actions_.emplace_back(Report{error});
  exit(Outcome::failed, error.cause);
}

void Machine::exit(Outcome outcome, const std::string& cause) {
  actions_.emplace_back(Exit{outcome, cause});
  ended_ = true;
}

}  // namespace fedring::roles::shard_worker
