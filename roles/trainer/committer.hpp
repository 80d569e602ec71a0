// The one member of a ring that talks to the aggregator. The committer keeps an uplink, downloads each
// round's model, and sends the ring's result until the aggregator has the result.
#pragma once

#include <optional>

#include "roles/trainer/secure_commit.hpp"

namespace fedring::roles::trainer {

class Committer {
 public:
  /// Dials at once. `held` is the newest model that this trainer has, which it need not download again.
  /// `job` must outlive this object.
  Committer(const job::Job& job, secure::Means means, TrainerId id, Incarnation incarnation, const View& view,
            HeldModel held, Actions& actions);

  void change_view(const View& view);
  void tick(Time now);
  void on(const Open& open, const Told& told, Time now);
  void on(const Release& release);
  void on(const Receipt& receipt, Time now);
  void on(const secure::Request& request);
  void on(const UplinkLost& lost, Time now);

  /// The open round. Empty if the round and the present view do not belong together.
  [[nodiscard]] std::optional<Offer> offer() const;
  [[nodiscard]] const ModelId& model() const { return held_.model; }
  /// The ring has taken that round up, and keeps the round's model for as long as it needs the model.
  void drop_model_of(const BaseVersion& base_version) {
    if (held_.base_version == base_version) held_.model.reset();
  }

  /// Whether a commit is on its way, and the aggregator has yet to confirm it.
  [[nodiscard]] bool is_uploading() const { return committing_since_.has_value(); }
  /// When the ring must reduce, for its commit to meet the round's deadline.
  [[nodiscard]] std::optional<Time> cutoff() const { return cutoff_; }

  /// Begins to send the pending result, if the aggregator is waiting for a commit.
  void begin_commit(const BaseVersion& base_version, const PendingResult& pending_result);
  /// Sends the result, if the aggregator is waiting for it. `began` is when the ring began to reduce.
  void commit(const BaseVersion& base_version, const Result& result, Phases phases, Time began,
              const Circumstances& circumstances);

 private:
  void dial();
  [[nodiscard]] bool awaited(const BaseVersion& base_version) const;

  const job::Job& job_;
  secure::Means means_;
  TrainerId id_;
  Incarnation incarnation_;
  std::vector<std::string> shards_;
  ViewNumber view_;
  Round joined_;
  HeldModel held_;
  Duration download_time_{};  // Of `held_`.
  Actions& actions_;

  std::optional<Open> open_;
  std::optional<Time> cutoff_;
  std::optional<Time> committing_since_;  // Until the receipt.
  std::optional<Duration> commit_time_;   // For reducing and uploading.
  bool commit_wanted_ = false;
  std::optional<SecureCommit> secure_;  // Of the last commit, until the next round.
  CommitSerial begun_;                  // Since the last Open.
  std::optional<Time> redial_at_;
  int failures_ = 0;  // Since the aggregator last spoke.
};

}  // namespace fedring::roles::trainer
