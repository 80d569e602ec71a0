// The process of a shard other than 0, apart from its tensors: it finds the lead, enlists, and starts afresh
// whenever it loses it.
#pragma once

#include "roles/aggregator_io.hpp"

namespace fedring::roles::follower {

using aggregator::Sighted;

struct Ordered {
  Order order;
};
struct LeadLost {
  std::string cause;
};

using Input = std::variant<Tick, Stop, Sighted, Ordered, LeadLost, Broke>;

/// Makes an empty shard, dials the lead, and enlists. The driver fills in the address and the folder.
struct Join {
  std::string lead;
  Enlist enlist;
};
/// Hangs up, and drops the shard with all that it holds.
struct Leave {};
/// Hands it to the shard.
struct Obey {
  Order order;
};
struct Report {
  ShardReport report;
};

using Action = std::variant<Join, Leave, Obey, Report, Log, Exit>;
using Actions = std::vector<Action>;

class Machine {
 public:
  /// `job` must outlive the machine.
  Machine(const job::Job& job, std::uint64_t shard, Incarnation incarnation, Time now)
      : job_(job), shard_(shard), incarnation_(incarnation), now_(now), lead_heard_(now) {}

  Actions handle(const Input& input, Time now);

 private:
  void on(const Tick&);
  void on(const Stop& stop) { exit(Exit::Outcome::stopped, stop.cause); }
  void on(const Sighted& sighted);
  void on(const Ordered& ordered);
  void on(const LeadLost& lost);
  void on(const Broke& broke);
  void exit(Exit::Outcome outcome, const std::string& cause);

  const job::Job& job_;
  std::uint64_t shard_;
  Incarnation incarnation_;
  Actions actions_;
  Time now_;
  bool ended_ = false;

  Beacon lead_;  // The last that it joined.
  bool joined_ = false;
  Time lead_heard_;
  Time next_pulse_{};
  int failures_ = 0;  // Since the last order.
};

}  // namespace fedring::roles::follower
