// One incarnation of a shard worker: the real machine, with a simulated broker, connection and shard.
#pragma once

#include <list>

#include "orchestrator/simulation/processes/simulated_shard.hpp"
#include "roles/shard/worker_machine.hpp"

namespace fedring::simulation {

/// Callbacks refer to this object, so it must outlive the world's run, even after `die`.
class ShardWorkerProcess {
 public:
  ShardWorkerProcess(Environment& env, std::size_t index);
  ShardWorkerProcess(ShardWorkerProcess&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }
  void die();

 private:
  void tick();
  void feed(const roles::shard_worker::Input& input);

  void perform(const roles::shard_worker::Join& join);
  void perform(const roles::shard_worker::Leave&);
  void perform(const roles::shard_worker::Obey& obey) { shards_.back().obey(obey.order); }
  void perform(const roles::shard_worker::Report& report);
  void perform(const roles::Log& line) { env_.world.note(process_->name, "{}", line.text); }
  void perform(const roles::Exit& exit);

  Environment& env_;
  std::size_t index_;
  ProcessRef process_;
  roles::shard_worker::Machine machine_;
  std::optional<Broker::Client> client_;
  std::list<SimulatedShard> shards_;  // All but the last are closed.
  std::optional<Socket> socket_;
  SimulatedShard* coordinator_ = nullptr;
  SimulatedShard::LinkId link_;
  std::optional<roles::Exit> exit_;
};

}  // namespace fedring::simulation
