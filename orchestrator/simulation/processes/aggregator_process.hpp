// One incarnation of the coordinator: the real machine, with a simulated broker, shard and disk.
#pragma once

#include "orchestrator/simulation/processes/simulated_shard.hpp"
#include "roles/aggregator/machine.hpp"

namespace fedring::simulation {

/// Callbacks refer to this object, so it must outlive the world's run, even after `die`.
class AggregatorProcess {
 public:
  using RestartState = roles::aggregator::Machine::RestartState;
  using Restart = std::function<void(const RestartState&)>;

  /// `restart` is called when the machine asks for a new incarnation.
  AggregatorProcess(Environment& env, const RestartState& restart_state, Restart restart);
  AggregatorProcess(AggregatorProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  [[nodiscard]] roles::Roster roster() const { return machine_.roster(); }
  /// Whether the coordinator has dropped anyone, or finished a round without an expected trainer.
  [[nodiscard]] bool lost_members() const { return lost_members_; }

  void feed(const roles::aggregator::Input& input);
  void die();

 private:
  void tick();
  void hear(const Publication& publication);
  void log(const roles::events::Event& event);

  void perform(const roles::aggregator::Notify& notify) {
    client_.value().publish({roles::topic_of_notice(env_.topics, {}, notify.trainer), notify.notice});
  }
  void perform(const roles::aggregator::Save& save);
  static void perform(const roles::aggregator::SaveBest& /*the checkers read it from the event*/) {}
  void perform(const roles::aggregator::Spend& spend) { env_.spent = spend.total; }
  static void perform(const roles::aggregator::SaveSum& /*save*/) {
    throw Violation("nobody has asked for a sum");
  }
  void perform(const roles::aggregator::Record& record) { log(record.event); }
  void perform(const roles::Log& line) { env_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::Exit& exit);
  template <class ForTheShard>
  void perform(const ForTheShard& action) {
    shard_.perform(action);
  }

  Environment& env_;
  ProcessRef process_ = std::make_shared<Process>(Process{env_.job.aggregator.name});
  roles::Incarnation incarnation_;
  Restart restart_;
  SimulatedShard shard_;
  roles::aggregator::Machine machine_;
  std::optional<Broker::Client> client_;
  std::optional<roles::Exit> exit_;
  bool lost_members_ = false;
};

}  // namespace fedring::simulation
