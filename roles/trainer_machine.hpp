// A trainer's whole protocol. This machine finds the aggregator, sends heartbeats and follows views; the
// ring member and the committer inside it do the rounds.
#pragma once

#include <map>
#include <optional>

#include "roles/committer.hpp"
#include "roles/ring_member.hpp"

namespace fedring::roles::trainer {

class Machine {
 public:
  struct Identity {
    TrainerId id;
    Incarnation incarnation;
    std::string address;   ///< Where ring-mates dial it.
    job::Tensors tensors;  ///< Without any, it does not yet ask to be admitted.
    Equipment equipment;
  };

  /// `first_model` is sent if the aggregator asks this trainer for it.
  Machine(const job::Job& job, Identity self, Payload first_model, OptimizerState state, Time now);
  Machine(Machine&&) = delete;

  Actions handle(const Input& input, Time now);

  /// What the broker is to say if it loses this trainer.
  [[nodiscard]] Presence will() const;

  // For a middle aggregator, which has its model and its changes from those below it.

  /// It asks to be admitted.
  Actions present(job::Tensors tensors, std::optional<job::Columns> columns);
  /// Nothing is sent unless the aggregator has asked for it.
  Actions offer_seed(const Payload& model);
  /// For its heartbeats. It sends one if the members or `able` have changed.
  Actions describe(Roster below, bool able);
  [[nodiscard]] const Beacon& aggregator() const { return aggregator_; }
  [[nodiscard]] Round counted() const { return ring_.counted(); }
  [[nodiscard]] std::optional<Time> cutoff() const {
    return committer_ ? committer_->cutoff() : std::nullopt;
  }

 private:
  void on(const Tick&);
  void on(const BrokerUp&);
  void on(const BrokerDown&);
  void on(const Stop& stop);
  void on(const Noticed& input);
  void on(const Beacon& beacon);
  void on(const View& view);
  void on(const Refusal& refusal);
  void on(const Ending& ending);
  static void on(const Briefing& /*for the machine below*/) {}
  void on(const RollCalled& called) { ring_.on(called, now_); }
  void on(const Transferred& transferred) { ring_.on(transferred, now_); }
  void on(const RowsFetched& fetched) { ring_.on(fetched, now_); }
  void on(const Restored& restored) { ring_.on(restored); }
  void on(const ResidualSaved& saved) { ring_.on(saved); }
  void on(const RingBroke& broke);
  void on(const NcclIdMade& made);
  void on(const NcclLost& lost);
  void on(const Told& told);
  void on(const UplinkLost& lost);
  void on(const Advanced& /*advanced*/) { stalled_for_ = {}; }
  template <class FromTheUser>
  void on(const FromTheUser& input) {
    stalled_for_ = {};
    ring_.on(input);
  }

  [[nodiscard]] bool takes_over(const Beacon& beacon) const;
  /// If not, it ends.
  bool agrees_with(const Beacon& beacon);
  void follow(const Beacon& beacon);
  [[nodiscard]] bool awaits_resume() const;
  void end_with(const Beacon& beacon);
  void take_nccl_id(ViewNumber view, const std::string& id);
  void resign();
  void advance();
  /// Whether it is a member with nothing new to say.
  [[nodiscard]] bool is_settled() const;
  [[nodiscard]] bool lacks_its_backend() const {
    return view_ && view_->backend == job::Backend::nccl && self_.equipment.nccl_fault;
  }
  [[nodiscard]] bool owes_heartbeat() const;
  void announce(Presence::State state = Presence::State::alive, const std::string& cause = {});
  void exit(Exit::Outcome outcome, const std::string& cause, Presence::State state = Presence::State::left);
  [[nodiscard]] bool aggregator_silent() const {
    return now_ - aggregator_heard_ > failure_timeout_ + reconnect_time;
  }

  const job::Settings settings_;
  const std::uint64_t rounds_;
  const Duration failure_timeout_;
  const Duration stall_timeout_;
  const Duration abandon_timeout_;
  Identity self_;
  const std::string above_;  // The realm of its aggregator.
  Payload first_model_;
  bool seed_wanted_ = false;
  std::optional<Roster> below_;
  bool able_ = true;

  Actions actions_;
  RingMember ring_;
  std::optional<Committer> committer_;

  Time now_;
  bool ended_ = false;
  bool has_broker_ = false;
  std::uint64_t sequence_ = 0;
  Time announced_at_;
  std::pair<ViewNumber, bool> announced_;  // Its view, and whether it was training.
  Time ticked_at_;
  Duration stalled_for_{};  // How long the ring has waited for the user's thread since it last advanced.
  Duration waited_for_disk_{};

  Beacon aggregator_{.state = Beacon::State::gone};
  Time aggregator_heard_;
  bool silence_logged_ = false;
  bool has_applied_ = false;      // It has sent its tensors to this aggregator since it was last in a view.
  std::optional<Ending> ending_;  // Of this job, unless an aggregator has been heard since.
  Time ending_heard_{};

  std::map<Incarnation, ViewNumber> newest_views_;  // From each aggregator that it has followed.
  std::optional<View> view_;  // The present aggregator's newest, if this trainer is in it.
  std::optional<RingFault> fault_;
};

}  // namespace fedring::roles::trainer
