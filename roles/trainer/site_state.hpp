// What a trainer carries from round to round beside the model: its optimiser's state and its ring's residual.
// Both are also on the site's disk, and this class decides when they have to be read from there.
#pragma once

#include <utility>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

/// What compression has left out of a ring's commits so far.
struct Residual {
  ResidualId values;
  ResidualVersion version;
};

class SiteState {
 public:
  /// `actions` must outlive this object.
  SiteState(OptimizerState optimizer, Actions& actions)
      : optimizer_(std::move(optimizer)), actions_(actions) {}

  /// Takes up the offered round. `last` is the base version that this trainer was at, if any, and
  /// `next_residual` is what its commit left.
  void begin_round(const Offer& offer, const BaseVersion& last, const Residual& next_residual);
  /// Whether the disk has been asked for the state, and has not answered.
  [[nodiscard]] bool is_restoring() const { return retain_.has_value(); }
  void on(const Restored& restored);
  /// What the user's thread has to load before it trains. It is returned once.
  StateId take_restored() { return std::exchange(restored_, {}); }

  [[nodiscard]] const OptimizerState& optimizer() const { return optimizer_; }
  void set_optimizer(OptimizerState optimizer) { optimizer_ = std::move(optimizer); }
  /// Takes another member's state. The local weights stay this member's own.
  void borrow_optimizer(StateStamp stamp, StateId bytes) {
    stamp.weights = optimizer_.stamp.weights;
    optimizer_ = {stamp, std::move(bytes), true};
  }
  /// The local weights are no longer those of a round's end.
  void forget_weights() { optimizer_.stamp.weights = 0; }
  [[nodiscard]] const Residual& residual() const { return residual_; }
  void set_residual(Residual residual) { residual_ = std::move(residual); }

  /// The round of the ring's last counted commit, as of the start of this round.
  [[nodiscard]] Round counted() const { return counted_; }
  [[nodiscard]] const KeptCheckpoints& checkpoints() const { return checkpoints_; }

 private:
  OptimizerState optimizer_;
  Actions& actions_;
  Residual residual_;
  Round counted_;
  KeptCheckpoints checkpoints_;
  // Held back until the state has been read, since the disk may refuse the Restore.
  std::optional<Retain> retain_;
  StateId restored_;
};

}  // namespace fedring::roles::trainer
