// Decides which model a shard sends on which connection.
//
// The dispatcher knows nothing of membership, and serves whoever has dialled. A committer keeps either all of
// its connections or none, so it is enough that the coordinator hangs up on unwanted committers. A realm that
// has more connections than it could use loses its oldest.
#pragma once

#include <map>
#include <set>

#include "roles/aggregator/io.hpp"

namespace fedring::roles::shard {

using aggregator::HangUp;
using aggregator::LinkId;

struct SendModel {
  LinkId link;
  ModelPart part;
  /// False if the committer holds that model, or if its slices are already on their way.
  bool with_slices = false;
  /// With `with_slices`, the version whose unsent slices are to be dropped, if any.
  CandidateVersion superseded;
  std::uint64_t skipped = 0;  ///< The leading live slices that came over an earlier connection.
  /// The same for the frozen slices. Empty if the committer has the job's frozen tensors, or is being sent
  /// them.
  std::optional<std::uint64_t> frozen_skipped;
};

/// Whether shard 0 passes this message of a committer on to the coordinator.
bool concerns_coordinator(const Upstream& message);

class Dispatcher {
 public:
  using Actions = std::vector<std::variant<SendModel, HangUp>>;

  /// `job` must outlive this object.
  explicit Dispatcher(const job::Job& job) : job_(job) {}

  Actions greet(LinkId link, const Hello& hello);
  void lose(LinkId link) { committers_.erase(link); }
  /// A middle aggregator gets its frozen tensors from below only after it has dialled.
  void hear(LinkId link, const InitialWeights& weights) {
    committers_.at(link).hello.frozen = weights.frozen;
  }
  Actions obey(const Order& order);
  /// The connections that get each slice of this version as soon as it is made.
  [[nodiscard]] std::vector<LinkId> receivers_of(CandidateVersion candidate) const;

 private:
  struct Committer {
    Hello hello;
    CandidateVersion sent;
  };

  void make_room(const TrainerId& dialer, Actions& actions);
  Actions on(const Aggregate& order);
  Actions on(const BeginRound& order);
  Actions on(const Invite& invite);
  SendModel send_open_model(LinkId link, Committer& committer) const;
  static SendModel send(LinkId link, Committer& committer, const ModelPart& part);

  const job::Job& job_;
  std::map<LinkId, Committer> committers_;
  BeginRound open_;
  std::set<RingId> invited_;
};

}  // namespace fedring::roles::shard
