// The two models that a shard holds: the open round's, and the candidate for the next.
//
// A candidate is made out of place. So the candidate can be dropped, and made again from other commits, until
// a round begins from it.
#pragma once

#include <utility>

#include "roles/protocol/shard_messages.hpp"

namespace fedring::roles::shard {

/// `Model` is the driver's, and has a `CandidateVersion candidate`.
template <class Model>
struct ModelVersions {
  Model open;
  Model next;

  /// Returns whether the round starts from the candidate. Otherwise the round starts from the same model as
  /// before.
  bool begin_round(const BeginRound& order) {
    Model made = std::exchange(next, {});
    const bool is_new = made.candidate == order.candidate;
    if (is_new) open = std::move(made);
    open.candidate = order.candidate;
    return is_new;
  }

  [[nodiscard]] const Model& of(CandidateVersion candidate) const {
    return next.candidate == candidate ? next : open;
  }
};

}  // namespace fedring::roles::shard
