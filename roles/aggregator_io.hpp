// The inputs and actions of the aggregator's machines.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "roles/events.hpp"
#include "roles/messages.hpp"

namespace fedring::roles::aggregator {

/// One accepted connection. Numbers rise, so of two from one committer the higher is the newer.
using LinkId = Number<struct LinkKind>;

// Inputs from the broker.
struct Heard {
  Presence presence;
};
/// A beacon of this job: this aggregator's own, come back, or a rival's.
struct Sighted {
  Beacon beacon;
};

// Inputs from uplinks.
struct Received {
  LinkId link;
  Upstream message;
  Payload tensors;  ///< Whole, and checked against their checksums.
  bool finite = true;
  std::uint64_t hash = 0;                 ///< Of a seed.
  std::optional<std::uint64_t> uploaded;  ///< With a hello: how far its unfinished upload has come.
};
struct LinkLost {
  LinkId link;
};

// Inputs from the work on tensors and files.
struct Folded {
  Payload model;
  std::uint64_t hash = 0;
};
struct InitLoaded : Folded {};
struct Saved {};
struct Broke {
  std::string cause;
};

using Input = std::variant<Tick, BrokerUp, BrokerDown, Stop, Heard, Sighted, Received, LinkLost, Folded,
                           InitLoaded, Saved, Broke>;

struct Notify {
  std::optional<TrainerId> trainer;  ///< Or else everyone.
  Notice notice;
};

/// From now on, every model and change has these tensors.
struct FixTensors {
  job::Tensors tensors;
};

/// Reads model.init, whose tensors are fixed by now.
struct LoadInit {};

struct Tell {
  LinkId link;
  Downstream message;
  Payload model;
};
struct HangUp {
  LinkId link;
};

/// Makes a new model: `model` plus the weighted mean of the changes, which are added in this order.
struct Fold {
  struct Term {
    Payload change;
    double weight = 0;
  };

  Payload model;
  std::vector<Term> terms;
  double learning_rate = 1;  ///< Multiplies the mean change of a parameter.
};

/// What a restarted aggregator needs to know, besides the model.
struct Progress {
  RunId run;
  Round finished;
  std::uint64_t model_hash = 0;
  std::vector<TrainerId> members;
};

/// Writes a checkpoint, and records `events` once it is safe.
struct Save {
  Progress progress;
  Payload model;
  std::vector<events::Event> events;
};

struct Record {
  events::Event event;
};

using Action = std::variant<Notify, FixTensors, LoadInit, Tell, HangUp, Fold, Save, Record, Log, Exit>;
using Actions = std::vector<Action>;

}  // namespace fedring::roles::aggregator
