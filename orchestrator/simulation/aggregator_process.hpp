// One life of the aggregator: the real machine, with a simulated broker, uplinks and disk.
#pragma once

#include "orchestrator/simulation/stage.hpp"
#include "roles/aggregator_machine.hpp"

namespace fedring::simulation {

/// It must stay in memory after its death, for as long as the world runs.
class AggregatorProcess {
 public:
  using LinkId = roles::aggregator::LinkId;

  explicit AggregatorProcess(Stage& stage);
  AggregatorProcess(AggregatorProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  [[nodiscard]] roles::Roster roster() const { return machine_.roster(); }
  /// Whether it has dropped anyone, or finished a round without an expected trainer.
  [[nodiscard]] bool lost_members() const { return lost_members_; }

  void feed(const roles::aggregator::Input& input);
  void die();

  /// Takes a committer's connection. What the machine tells it goes to `told`.
  LinkId accept(Socket socket, std::function<void(const roles::trainer::Told&)> told);

 private:
  struct Uplink {
    Socket socket;
    std::function<void(const roles::trainer::Told&)> told;
  };

  void tick();
  void hear(const Publication& publication);
  void log(const roles::events::Event& event);

  void perform(const roles::aggregator::Notify& notify) { client_.value().publish(notify); }
  void perform(const roles::aggregator::FixTensors& /*symbols have none*/) {}
  void perform(const roles::aggregator::LoadInit&);
  void perform(const roles::aggregator::Tell& tell);
  void perform(const roles::aggregator::HangUp& hang_up) { uplinks_.erase(hang_up.link); }
  void perform(const roles::aggregator::Fold& fold);
  void perform(const roles::aggregator::Save& save);
  void perform(const roles::aggregator::Record& record) { log(record.event); }
  void perform(const roles::Log& line) { stage_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::Exit& exit);

  Stage& stage_;
  ProcessRef process_ = std::make_shared<Process>(Process{"aggregator"});
  roles::Incarnation incarnation_;
  std::string address_;
  roles::aggregator::Machine machine_;
  std::optional<Broker::Client> client_;
  std::map<LinkId, Uplink> uplinks_;
  LinkId last_link_;
  std::optional<roles::Exit> exit_;
  bool lost_members_ = false;
};

/// Every simulated model has these.
job::Tensors simulated_tensors();

}  // namespace fedring::simulation
