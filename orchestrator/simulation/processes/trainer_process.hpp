// One incarnation of a trainer: the real machine, with a simulated broker, ring, uplink and user.
#pragma once

#include "orchestrator/simulation/processes/aggregator_process.hpp"
#include "orchestrator/simulation/processes/simulated_ring.hpp"
#include "orchestrator/simulation/processes/simulated_uplink.hpp"
#include "orchestrator/simulation/processes/user.hpp"
#include "roles/trainer/machine.hpp"

namespace fedring::simulation {

/// Callbacks refer to this object, so it must outlive the world's run, even after `die`.
class TrainerProcess {
 public:
  /// `group` is null unless the trainer is a rank.
  TrainerProcess(Environment& env, const roles::TrainerId& id, SimulatedGroup* group);
  TrainerProcess(TrainerProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] const roles::TrainerId& id() const { return self_.id; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  [[nodiscard]] bool is_rank() const { return group_ != nullptr; }
  User& user() { return *user_; }

  void feed(const roles::trainer::Input& input);
  void die();

  // For the previous member of the ring, which dials this trainer.
  std::weak_ptr<SimulatedRing::Inbound> accept(roles::ViewNumber view, Socket socket);
  void receive_hello(roles::ViewNumber view);
  void wake_ring();

 private:
  struct Accepted {
    std::shared_ptr<SimulatedRing::Inbound> inbound;
    bool has_hello = false;
  };

  void tick();
  void connect_ring();

  void perform(const roles::trainer::Announce& announce) {
    client_.value().publish({topic_, announce.heartbeat});
  }
  void perform(const roles::trainer::FormRing& form);
  void perform(const roles::trainer::SetNcclId& set_nccl_id) { ring_.value().set_nccl_id(set_nccl_id.id); }
  void perform(const roles::trainer::LeaveRing& leave);
  void perform(const roles::trainer::ExchangeState& exchange) { ring_.value().begin(exchange); }
  template <class Id>
  void perform(const roles::trainer::Broadcast<Id>& broadcast) {
    require((broadcast.tensors != nullptr) == (broadcast.source == ring_.value().rank()),
            "the source of a broadcast has dropped its tensors");
    if constexpr (std::same_as<Id, roles::ModelId>) model_broadcast_ = broadcast;
    ring_.value().begin(SimulatedRing::Share{broadcast.source, broadcast.tensors});
  }
  void perform(const roles::trainer::ReduceUpdates& reduce);
  void perform(const roles::trainer::ReduceBuckets& reduce);
  void perform(const roles::trainer::LookUp& lookup) { ring_.value().begin(rows_.move(lookup)); }
  void perform(const roles::trainer::ShareRows& share) { ring_.value().begin(rows_.move(share)); }
  void perform(const roles::trainer::GatherRows& gather) { ring_.value().begin(rows_.move(gather)); }
  void perform(const roles::trainer::DivideRows& division) { rows_.on(division); }
  void perform(const roles::trainer::StepRows& step) { rows_.on(step); }
  void perform(const roles::trainer::FetchRows& fetch) { rows_.on(fetch); }
  void perform(const roles::trainer::Restore& restore);
  void perform(const roles::trainer::Retain& retain) { env_.disks[id()].retain(retain); }
  void perform(const roles::trainer::Encode& encode);
  void perform(const roles::trainer::Dial& dial) { uplink_.dial(dial); }
  void perform(const roles::trainer::Tell& tell) { uplink_.tell(tell); }
  void perform(const roles::trainer::HangUp& /*hang_up*/) { uplink_.hang_up(); }
  void perform(const roles::Log& line) { env_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::trainer::Warn& line) { env_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::Exit& exit);
  template <class ForTheUser>
  void perform(const ForTheUser& action) {
    user_->on(action);
  }

  Environment& env_;
  ProcessRef process_;
  roles::Member self_;
  SimulatedGroup* group_;
  std::string topic_ = env_.topics.trainer_heartbeat(self_.id);
  std::unique_ptr<User> user_;
  SimulatedRows rows_{env_, process_, [this](const roles::trainer::Input& input) { feed(input); }};
  roles::trainer::Machine machine_;
  std::optional<Broker::Client> client_;
  std::optional<SimulatedRing> ring_;
  std::map<roles::ViewNumber, Accepted> accepted_;
  SimulatedUplink uplink_{env_, process_, user_.get(),
                          [this](const roles::trainer::Input& input) { feed(input); }};
  std::optional<roles::Exit> exit_;
  roles::trainer::Broadcast<roles::ModelId> model_broadcast_;
};

}  // namespace fedring::simulation
