// The state machine of a shard worker, which is the process of a shard other than 0. The machine finds the
// coordinator by its heartbeat, registers, and passes orders on to the shard, which holds the tensors.
// Whenever the worker loses the coordinator, it drops the shard and starts afresh.
#pragma once

#include "roles/aggregator/io.hpp"

namespace fedring::roles::shard_worker {

using aggregator::AggregatorHeard;

struct Ordered {
  Order order;
};
struct CoordinatorLost {
  std::string cause;
};

using Input = std::variant<Tick, Stop, AggregatorHeard, Ordered, CoordinatorLost, FatalError>;

/// Makes an empty shard, dials the coordinator, and registers. The driver fills in the address and the
/// folder.
struct Join {
  std::string coordinator;
  RegisterShard registration;
};
/// Hangs up, and drops the shard with all that it holds.
struct Leave {};
/// Hands the order to the shard.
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
      : job_(job), shard_(shard), incarnation_(incarnation), now_(now), coordinator_heard_(now) {}

  Actions handle(const Input& input, Time now);

 private:
  void on(const Tick&);
  void on(const Stop& stop) { exit(Exit::Outcome::stopped, stop.cause); }
  void on(const AggregatorHeard& heard);
  void on(const Ordered& ordered);
  void on(const CoordinatorLost& lost);
  void on(const FatalError& error);
  void exit(Exit::Outcome outcome, const std::string& cause);

  const job::Job& job_;
  std::uint64_t shard_;
  Incarnation incarnation_;
  Actions actions_;
  Time now_;
  bool ended_ = false;

  AggregatorHeartbeat coordinator_;  // The last coordinator that this worker joined.
  bool joined_ = false;
  Time coordinator_heard_;
  Time next_heartbeat_{};
  int failures_ = 0;  // Since the last order.
};

}  // namespace fedring::roles::shard_worker
