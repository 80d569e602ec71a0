// The inputs and actions of the aggregator's machines.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "job/principal.hpp"
#include "roles/protocol/shard_messages.hpp"

namespace fedring::roles::aggregator {

/// One accepted connection. Numbers rise, so of two from one process the higher is the newer. None stands for
/// the way to shard 0.
using LinkId = Number<struct LinkKind>;

/// The newest view of each ring that has members.
using Views = std::map<RingId, View>;

// Inputs from the broker.
struct TrainerHeard {
  TrainerHeartbeat heartbeat;
};
/// A beacon of this job: this aggregator's own, come back, or a rival's.
struct AggregatorHeard {
  AggregatorHeartbeat heartbeat;
};

/// From a middle aggregator.
struct Relayed {
  events::Relayed event;
};

/// Those whose kits have been revoked and not replaced.
struct Revoked {
  std::set<job::Principal> holders;
};

// Inputs from connections.
struct Received {
  LinkId link;
  Upstream message;
};
struct Reported {
  LinkId link;
  ShardReport report;
};
struct LinkLost {
  LinkId link;
};

/// The checkpoint counts.
struct CheckpointSaved {};

// Inputs of a middle aggregator, from its own committer.
struct InitialWeightsWanted {};
/// A round, in place of any that is open.
struct ParentRound {
  BaseVersion base_version;
  Payload model;
  std::optional<Time> cutoff;   ///< When it must close, to meet the deadline above.
  Round counted;                ///< As in an offer.
  KeptCheckpoints checkpoints;  ///< The root's.
};

using Input = std::variant<Tick, BrokerUp, BrokerDown, Stop, StopRequest, TrainerHeard, AggregatorHeard,
                           Relayed, Revoked, Received, Reported, LinkLost, CheckpointSaved, FatalError,
                           Handshake, InitialWeightsWanted, ParentRound, Shutdown>;

struct Notify {
  std::optional<TrainerId> trainer;  ///< Or else everyone.
  Notice notice;
};

struct Tell {
  LinkId link;
  Downstream message;
};
struct Command {
  LinkId link;
  Order order;
};
struct HangUp {
  LinkId link;
};

/// The round of a ring's last commit that was folded. It is kept only where uplinks are compressed.
struct CountedRound {
  RingId ring;
  Round round;
};

/// The largest that the commits have been which counted so far, and whose they were.
struct OutlierBaseline {
  Magnitudes magnitudes;
  std::uint64_t samples = 0;
  std::vector<TrainerId> trainers;  ///< In order.
};

/// What a restarted aggregator needs to know, besides the tensors.
struct Progress {
  RunId run;
  Round finished;
  Digests digests;
  std::uint64_t aggregations = 0;
  std::vector<TrainerId> members;
  std::vector<CountedRound> last_counted;
  std::optional<bool> stopping;  ///< An operator has made this round the last.
  std::optional<OutlierBaseline> outlier_baseline;
  std::optional<events::Participation> participation;
  std::optional<KeptCheckpoints> kept;  ///< With this one as the newest.
  std::optional<job::Columns> columns;

  [[nodiscard]] KeptCheckpoints checkpoints() const { return kept.value_or(KeptCheckpoints{{finished}}); }
};

/// Makes a checkpoint of the draft that the shards have written, and records `events` once it is safe.
struct Save {
  Progress progress;
  job::Tensors tensors;
  std::vector<events::Event> events;
  Time at{};  ///< When they happened.
};

struct Record {
  events::Event event;
  std::optional<Time> at;  ///< If it was held back.
};

using Action = std::variant<Notify, Tell, Command, HangUp, Save, Record, Log, Exit>;
using Actions = std::vector<Action>;

}  // namespace fedring::roles::aggregator
