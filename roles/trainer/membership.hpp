// A trainer's side of membership: the view that it is in, and the heartbeats that keep it there.
//
// A trainer that is in no view *applies*: its heartbeats list its tensors and its capabilities. A member's
// heartbeats name its view, and any link of that view that has broken.
#pragma once

#include <map>

#include "roles/trainer/aggregator_tracker.hpp"
#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

struct Identity {
  TrainerId id;
  Incarnation incarnation;
  std::string address;   ///< Where the other members of the ring dial this trainer.
  job::Tensors tensors;  ///< Empty in a middle aggregator that is not ready to apply.
  Capabilities capabilities;
};

class Membership {
 public:
  /// `aggregator` and `actions` must outlive this object.
  Membership(Identity self, const AggregatorTracker& aggregator, Time now, Actions& actions)
      : self_(std::move(self)), aggregator_(aggregator), actions_(actions), announced_at_(now) {}

  [[nodiscard]] const Identity& self() const { return self_; }
  /// The followed aggregator's newest view of this trainer's ring, if the trainer is in it.
  [[nodiscard]] const std::optional<View>& view() const { return view_; }
  [[nodiscard]] bool has_broker() const { return has_broker_; }
  void set_has_broker(bool has_broker) { has_broker_ = has_broker; }

  /// Whether the view is newer than all others from its aggregator.
  [[nodiscard]] bool is_new(const View& view) const;
  /// Takes up a new view. Returns this trainer's rank in it, or nothing if the trainer has been dropped.
  std::optional<Rank> take(const View& view);
  /// For a new aggregator, to which the trainer has to apply.
  void leave_view();
  /// Returns whether this is the first NCCL id of the present view.
  bool take_nccl_id(ViewNumber view, const std::string& id);
  /// Returns whether the fault is in the present view. Heartbeats then report it.
  bool note_fault(const RingBroke& broke);
  void set_past_sums(std::optional<Round> round) { past_sums_ = round; }
  void lose_nccl(const std::string& cause) { self_.capabilities.nccl_fault = "has lost NCCL: " + cause; }

  /// For a middle aggregator, which learns its model from its own trainers.
  void set_model(job::Tensors tensors, std::optional<job::Columns> columns,
                 std::optional<job::ConfigFiles> config);
  /// For a middle aggregator. Returns whether the parent should hear of the change at once.
  bool set_below(Roster below, bool able);

  /// Whether a heartbeat is due. Members with nothing new to say send fewer heartbeats.
  [[nodiscard]] bool is_due(bool is_training, Time now) const;
  /// Whether a heartbeat will be due before the aggregator sends its next. Heartbeats that answer the
  /// aggregator's heartbeat arrive together, and wake the aggregator once for many.
  [[nodiscard]] bool is_due_soon(bool is_training, Time now) const;
  void announce(TrainerHeartbeat::State state, const std::string& cause, bool is_training, Time now);

 private:
  [[nodiscard]] bool has_nothing_new(bool is_training) const;
  [[nodiscard]] bool lacks_its_backend() const {
    return view_ && view_->backend == job::Backend::nccl && self_.capabilities.nccl_fault;
  }

  Identity self_;
  const AggregatorTracker& aggregator_;
  Actions& actions_;
  std::optional<Roster> below_;
  bool able_ = true;
  std::optional<Round> past_sums_;

  std::map<Incarnation, ViewNumber> newest_views_;  // From each aggregator that the trainer has followed.
  std::optional<View> view_;
  std::optional<RingFault> fault_;
  bool has_applied_ = false;  // Since the trainer was last in a view.

  bool has_broker_ = false;
  std::uint64_t sequence_ = 0;
  Time announced_at_;
  // The view in the last heartbeat, and whether the trainer was training.
  std::pair<ViewNumber, bool> announced_;
};

}  // namespace fedring::roles::trainer
