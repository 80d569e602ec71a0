// One life of a shard other than 0: the real machine, with a simulated broker, connection and shard.
#pragma once

#include <list>

#include "orchestrator/simulation/simulated_shard.hpp"
#include "roles/follower_machine.hpp"

namespace fedring::simulation {

/// It must stay in memory after its death, for as long as the world runs.
class FollowerProcess {
 public:
  FollowerProcess(Stage& stage, std::size_t index);
  FollowerProcess(FollowerProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  void die();

 private:
  void tick();
  void feed(const roles::follower::Input& input);

  void perform(const roles::follower::Join& join);
  void perform(const roles::follower::Leave&);
  void perform(const roles::follower::Obey& obey) { shards_.back().obey(obey.order); }
  void perform(const roles::follower::Report& report);
  void perform(const roles::Log& line) { stage_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::Exit& exit);

  Stage& stage_;
  std::size_t index_;
  ProcessRef process_;
  roles::follower::Machine machine_;
  std::optional<Broker::Client> client_;
  std::list<SimulatedShard> shards_;  // All but the last are closed.
  std::optional<Socket> socket_;
  SimulatedShard* lead_ = nullptr;
  SimulatedShard::LinkId link_;
  std::optional<roles::Exit> exit_;
};

}  // namespace fedring::simulation
