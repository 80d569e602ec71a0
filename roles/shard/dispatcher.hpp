// Decides which model a shard sends on which connection.
//
// The dispatcher knows nothing of membership, and serves whoever has dialled. A committer keeps either all of
// its connections or none, so it is enough that the coordinator hangs up on unwanted committers. A realm that
// has more connections than it could use loses its oldest.
//
// A site that could read a withdrawn model could subtract it from the round's real one, and so learn the
// commit that was left out. So a provisional model travels encrypted, and its key goes out only once a round
// has begun from that model. A masked sum needs no encryption: its seeds are its key. It goes only to the
// committers that have kept the model that it is to be added to.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "roles/aggregator/io.hpp"
#include "roles/shard/model_versions.hpp"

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
  std::optional<ModelKey> key;  ///< To encrypt the live slices with.
  std::uint64_t kept = 0;       ///< The hash of the model to which the committer can add a delta, or 0.
};

/// Drops the slices of a withdrawn version that still wait on the link, and with them that version's memory.
struct Withdraw {
  LinkId link;
  CandidateVersion candidate;
};

/// Whether shard 0 passes this message of a committer on to the coordinator.
bool concerns_coordinator(const Upstream& message);

class Dispatcher {
 public:
  using Actions = std::vector<std::variant<SendModel, Withdraw, HangUp>>;

  /// `job` must outlive this object. `make_key` returns a new secret at each call.
  Dispatcher(const job::Job& job, std::function<ModelKey()> make_key)
      : job_(job), make_key_(std::move(make_key)) {}

  Actions greet(LinkId link, const Hello& hello);
  void lose(LinkId link) { committers_.erase(link); }
  /// A middle aggregator gets its frozen tensors from below only after it has dialled.
  void hear(LinkId link, const InitialWeights& weights) {
    committers_.at(link).hello.frozen = weights.frozen;
  }
  void hear(LinkId link, const DeltaBase& base) { committers_.at(link).hello.kept = base.model; }
  Actions obey(const Order& order);
  /// The connections that get each slice of this version as soon as it is made. Nobody gets the slices that
  /// are made from a masked sum.
  [[nodiscard]] std::vector<LinkId> receivers_of(CandidateVersion candidate) const;

 private:
  struct Committer {
    Hello hello;
    CandidateVersion sent;
  };

  struct Secret {
    CandidateVersion candidate;
    std::optional<ModelKey> key;
    std::optional<secure::Unmasking> unmasking;
  };

  [[nodiscard]] bool must_encrypt(const Aggregate& order) const;
  void make_room(const TrainerId& dialer, Actions& actions);
  Actions on(const Aggregate& order);
  Actions on(const BeginRound& order);
  Actions on(const Invite& invite);
  SendModel send_open_model(LinkId link, Committer& committer) const;
  SendModel send(LinkId link, Committer& committer, ModelPart part) const;

  const job::Job& job_;
  std::function<ModelKey()> make_key_;
  ModelVersions<Secret> secrets_;
  std::map<LinkId, Committer> committers_;
  BeginRound open_;
  std::set<RingId> invited_;
};

}  // namespace fedring::roles::shard
