#include "roles/follower_machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::follower {

using Outcome = Exit::Outcome;

Actions Machine::handle(const Input& input, Time now) {
  if (ended_) return {};
  lead_heard_ += time_frozen(now - std::exchange(now_, now));
  std::visit([this](const auto& alternative) { on(alternative); }, input);
  return std::exchange(actions_, {});
}

void Machine::on(const Tick& /*tick*/) {
  if (joined_ && now_ >= next_pulse_) {
    next_pulse_ = now_ + heartbeat_period(lead_.failure_timeout);
    actions_.emplace_back(Report{Pulse{}});
  }
  if (now_ - lead_heard_ > job_.abandon_timeout) {
    exit(Outcome::failed, fmt::format("gave up after {:g} s without shard 0 (abandon_timeout_s)",
                                      job::in_seconds(job_.abandon_timeout)));
  }
}

void Machine::on(const Sighted& sighted) {
  const Beacon& beacon = sighted.beacon;
  if (!beacon.realm.empty()) return;
  if (joined_ && beacon.incarnation != lead_.incarnation) return;
  if (beacon.state == Beacon::State::done) return exit(Outcome::done, "the job is done");
  if (beacon.state == Beacon::State::failed)
    return exit(Outcome::failed, "the job failed: " + printable(beacon.cause));
  if (beacon.state == Beacon::State::gone) return;
  lead_heard_ = now_;
  if (std::exchange(joined_, true)) return;
  lead_ = beacon;
  next_pulse_ = now_;
  actions_.emplace_back(
      Join{beacon.address,
           {shard_, job_.aggregator.shards, incarnation_, beacon.incarnation, job::settings_of(job_)}});
}

void Machine::on(const Ordered& ordered) {
  lead_heard_ = now_;
  failures_ = 0;
  if (const auto* dismiss = std::get_if<Dismiss>(&ordered.order))
    return exit(dismiss->outcome, printable(dismiss->cause));
  actions_.emplace_back(Obey{ordered.order});
}

void Machine::on(const LeadLost& lost) {
  joined_ = false;
  actions_.emplace_back(Leave{});
  if (++failures_ == 1)
    actions_.emplace_back(
        Log{fmt::format("lost shard 0 at {}: {}; waiting for it", lead_.address, lost.cause)});
}

void Machine::on(const Broke& broke) {
  if (joined_) actions_.emplace_back(Report{broke});
  exit(Outcome::failed, broke.cause);
}

void Machine::exit(Outcome outcome, const std::string& cause) {
  actions_.emplace_back(Exit{outcome, cause});
  ended_ = true;
}

}  // namespace fedring::roles::follower
