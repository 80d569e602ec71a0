// The inputs and actions of a trainer's machines.
#pragma once

#include <variant>
#include <vector>

#include "roles/messages.hpp"
#include "roles/roll_call.hpp"

namespace fedring::roles::trainer {

/// Names one handing of a round to the user's thread, so that late answers to an earlier one are known.
using Ticket = Number<struct TicketKind>;

struct OptimizerState {
  StateStamp stamp;
  Payload bytes;
};

// Inputs from the broker.
struct Noticed {
  Notice notice;
};

// Inputs from the ring. Each answers the one operation that is under way.
struct RollCalled {
  ViewNumber view;
  std::vector<Position> positions;
};
struct Transferred {
  ViewNumber view;
  Payload payload;
};
struct RingBroke {
  ViewNumber view;
  Rank peer;
  std::string cause;
};

// Inputs from the uplink. None arrives from a connection that was hung up or replaced.
struct Told {
  Downstream message;
  Payload model;
  Duration download_time{};
};
struct UplinkLost {
  std::string cause;
};

// Inputs from the user's thread.
/// It has finished a batch since the last tick.
struct Advanced {};
struct GradientReady {
  Ticket ticket;
  std::uint64_t samples = 0;
  bool finite = true;
  Payload gradient;
};
struct Trained {
  Ticket ticket;
  Report report;
  Payload change;        ///< None if it is not finite.
  OptimizerState state;  ///< Only when gradients are reduced. The machine counts its steps.
};

using Input = std::variant<Tick, BrokerUp, BrokerDown, Stop, Noticed, RollCalled, Transferred, RingBroke,
                           Told, UplinkLost, Advanced, GradientReady, Trained>;

struct Announce {
  Presence presence;
};

/// Cancels whatever the old ring was doing.
struct FormRing {
  View view;
  Rank rank;
};
struct LeaveRing {};
struct CallRoll {
  Position position;
};
struct Broadcast {
  Rank source;
  Payload payload;                     ///< Only at the source.
  std::optional<std::uint64_t> bytes;  ///< Unless it has the model's size.
};
/// Sums `weight * payload` over the ring. With weight 0 there is no payload.
struct Allreduce {
  Payload payload;
  double weight = 0;
};

/// Replaces the uplink. What is told before it connects waits.
struct Dial {
  std::string address;
  ViewNumber view;
};
struct Tell {
  Upstream message;
  Payload tensors;
};
struct HangUp {};

/// Hands a round to the user's thread, in place of any that it has.
struct Train {
  Ticket ticket;
  Basis basis;
  Payload model;
  OptimizerState state;
};
struct ApplyGradient {
  Ticket ticket;
  Payload gradient;  ///< None if no member had a finite one; the step is then skipped.
};
/// The round will go on without this trainer's further work.
struct Abandon {
  Ticket ticket;
};

using Action = std::variant<Announce, FormRing, LeaveRing, CallRoll, Broadcast, Allreduce, Dial, Tell, HangUp,
                            Train, ApplyGradient, Abandon, Log, Exit>;
using Actions = std::vector<Action>;

/// A model and the round that it is for.
struct HeldModel {
  Basis basis;
  Payload model;
};

/// A ring's finished round.
struct Result {
  Summary summary;
  Payload change;  ///< None if the summary has no samples.
};

}  // namespace fedring::roles::trainer
