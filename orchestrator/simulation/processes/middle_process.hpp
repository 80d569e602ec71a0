// One incarnation of a middle aggregator: the real machine, with a simulated broker, shard and uplink.
#pragma once

#include "orchestrator/simulation/processes/simulated_uplink.hpp"
#include "roles/middle/machine.hpp"

namespace fedring::simulation {

/// Callbacks refer to this object, so it must outlive the world's run, even after `die`.
class MiddleProcess {
 public:
  /// `restart` is called when the machine asks for a new incarnation.
  MiddleProcess(Environment& env, const job::Tier& tier, Callback restart);
  MiddleProcess(MiddleProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] const job::Tier& tier() const { return tier_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  [[nodiscard]] bool lost_members() const { return lost_members_; }

  void die();

 private:
  void tick();
  void hear(const Publication& publication);
  void from_below(const roles::aggregator::Input& input) {
    perform_all(machine_.from_below(input, env_.world.now()));
  }
  void from_above(const roles::trainer::Input& input) {
    perform_all(machine_.from_above(input, env_.world.now()));
  }
  void perform_all(const roles::middle::Actions& actions);

  void perform(const roles::trainer::Announce& announce) {
    client_.value().publish({topic_, announce.heartbeat});
  }
  void perform(const roles::trainer::Dial& dial) { uplink_.dial(dial); }
  void perform(const roles::trainer::Tell& tell);
  void perform(const roles::trainer::HangUp& /*hang_up*/) { uplink_.hang_up(); }
  void perform(const roles::trainer::Restore& restore);
  void perform(const roles::trainer::Retain& retain) { env_.disks[tier_.id()].retain(retain); }
  void perform(const roles::trainer::Encode& encode);
  void perform(const roles::aggregator::Action& action);

  void perform_below(const roles::aggregator::Notify& notify) {
    client_.value().publish(
        {roles::topic_of_notice(env_.topics, tier_.realm(), notify.trainer), notify.notice});
  }
  static void perform_below(const roles::aggregator::Saving auto& /*save*/) {
    throw Violation("a middle aggregator saves");
  }
  void perform_below(const roles::aggregator::Record& record);
  void perform_below(const roles::Log& line) { env_.world.note(process_->name, "{}", line.text); }
  void perform_below(const roles::Exit& exit);
  template <class ForTheShard>
  void perform_below(const ForTheShard& action) {
    shard_.perform(action);
  }

  Environment& env_;
  job::Tier tier_;
  std::string topic_ = env_.topics.trainer_heartbeat(tier_.id());
  Callback restart_;
  ProcessRef process_ = std::make_shared<Process>(Process{tier_.name()});
  roles::Incarnation incarnation_ = env_.new_incarnation();
  SimulatedShard shard_;
  roles::middle::Machine machine_{tier_, incarnation_, shard_.address(), env_.world.now()};
  SimulatedUplink uplink_{env_, process_, nullptr,
                          [this](const roles::trainer::Input& input) { from_above(input); }};
  std::optional<Broker::Client> client_;
  std::optional<roles::Exit> exit_;
  bool lost_members_ = false;
};

}  // namespace fedring::simulation
