// The inputs and actions of the aggregator's machines.
#pragma once

#include <concepts>
#include <map>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "job/accountant.hpp"
#include "job/principal.hpp"
#include "roles/protocol/shard_messages.hpp"

namespace fedring::roles::aggregator {

/// One accepted connection. Numbers rise, so of two connections from one process the higher is the newer.
/// None stands for shard 0, which needs no connection.
using LinkId = Number<struct LinkKind>;

/// The newest view of each ring that has members.
using Views = std::map<RingId, View>;

// Inputs from the broker.
struct TrainerHeard {
  TrainerHeartbeat heartbeat;
};
/// An aggregator's heartbeat in this job: either this aggregator's own, come back, or a rival's.
struct AggregatorHeard {
  AggregatorHeartbeat heartbeat;
};

/// From a middle aggregator.
struct Relayed {
  events::Relayed event;
};

/// A sum that has been made, as the aggregator stores it.
struct SumRecord {
  SumId id;
  Arrays totals;
  std::vector<TrainerId> trainers;    ///< In order.
  std::vector<std::uint64_t> hashes;  ///< Of each trainer's arrays.
};

/// From a trainer, or from an agent in the name of its realm's first trainer.
struct Asked {
  TrainerId trainer;
  Request request;
  std::optional<SumRecord> stored;  ///< For a SumRequest. The driver looks this up.
};

/// The holders whose kits have been revoked and not replaced.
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

/// Answers a `Save`: the checkpoint is safe.
struct CheckpointSaved {};

/// Answers a `SaveSum`. Any request that was looked up before the sum was stored has come before this input.
struct SumSaved {
  SumRecord sum;
};

// Inputs of a middle aggregator, from its own committer.
struct InitialWeightsWanted {};
/// The parent has opened a round, which replaces any round that is open here.
struct ParentRound {
  BaseVersion base_version;
  ModelId model;
  std::optional<Time> cutoff;   ///< When the round must close, to meet the parent's deadline.
  Round counted;                ///< As in `Offer::counted`.
  KeptCheckpoints checkpoints;  ///< The root's.
  LastEval last_eval;
};

using Input = std::variant<Tick, BrokerUp, BrokerDown, Stop, StopRequest, TrainerHeard, AggregatorHeard,
                           Relayed, Revoked, Received, Reported, LinkLost, CheckpointSaved, FatalError,
                           Handshake, InitialWeightsWanted, ParentRound, Shutdown, Asked, SumSaved>;

struct Notify {
  std::optional<TrainerId> trainer;  ///< Empty for a notice to all trainers.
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

/// The round of a ring's last commit that was aggregated. Kept only where uplinks are compressed.
struct CountedRound {
  RingId ring;
  Round round;
};

/// The largest magnitudes and count of samples among the commits that have counted so far, and the trainers
/// that were in those commits.
struct OutlierBaseline {
  Magnitudes magnitudes;
  std::uint64_t samples = 0;
  std::vector<TrainerId> trainers;  ///< In order.
};

/// The model with the best evaluation so far.
struct BestModel : events::Best {
  std::uint64_t model_hash = 0;
  std::vector<std::string> evaluators;  ///< The realms and the expected trainers of its evaluation, in order.
  Round compared;                       ///< The newest model that has been compared with it.
  std::uint64_t misses = 0;             ///< How many compared models have been no better.
};

/// What a restarted aggregator needs to know, besides the tensors.
struct Progress {
  RunId run;
  Round finished;
  Digests digests;
  std::uint64_t aggregations = 0;
  std::vector<TrainerId> members;
  std::vector<CountedRound> last_counted;
  std::optional<bool> stopping;  ///< This round has been made the last.
  std::optional<OutlierBaseline> outlier_baseline;
  std::optional<events::RoundsByRealm> participation;
  std::optional<KeptCheckpoints> kept;  ///< With this checkpoint as the newest.
  std::optional<job::Columns> columns;
  std::optional<job::ConfigFiles> config;
  std::optional<events::StoppedBy> stopped_by;  ///< With `stopping`, unless an operator has asked.
  std::optional<BestModel> best;
  LastEval last_eval;

  [[nodiscard]] KeptCheckpoints checkpoints() const { return kept.value_or(KeptCheckpoints{{finished}}); }
};

/// Finalizes the draft that the shards have written, and records `events` once the checkpoint is safe.
struct Save {
  Progress progress;
  job::Tensors tensors;
  std::vector<events::Event> events;
  Time at{};  ///< When the events happened.
};

/// Amends the last checkpoint, once the final model has been evaluated.
struct SaveBest {
  BestModel best;
};

struct SaveSum {
  SumRecord sum;
};

/// A noisy sum is about to be made. The driver stores the new total before it performs the next action.
struct Spend {
  job::Spending total;
};

/// Only the root has these actions, since only the root writes to the output folder.
template <class Action>
concept Saving = std::same_as<Action, Save> || std::same_as<Action, SaveBest> ||
                 std::same_as<Action, SaveSum> || std::same_as<Action, Spend>;

struct Record {
  events::Event event;
  std::optional<Time> at;  ///< When the event happened, if it was held back.
};

using Action = std::variant<Notify, Tell, Command, HangUp, Save, SaveBest, SaveSum, Spend, Record, Log, Exit>;
using Actions = std::vector<Action>;

}  // namespace fedring::roles::aggregator
