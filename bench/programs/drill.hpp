// A synthetic job with no end, as real processes that can be stopped and started one by one. The benchmarks
// time it, or inject faults into it.
#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/programs/hosts.hpp"
#include "channels/runtime/loop.hpp"
#include "diagnostics/error.hpp"
#include "job/plan.hpp"
#include "orchestrator/run/local_environment.hpp"
#include "orchestrator/run/rendezvous.hpp"

namespace fedring::bench {

using nlohmann::json;

class Drill {
 public:
  struct Audit {
    std::uint64_t rounds = 0;
    double relative_error = 0;
    std::uint64_t states = 0;  ///< How many saved states were checked.
  };

  /// By default a job is all on loopback, in plaintext.
  struct Placement {
    std::optional<job::Address> broker;
    std::function<void(job::Worker&)> place;  ///< May change the worker's command.
    bool has_tls = false;                     ///< Only on loopback.
  };

  /// The aggregator is on the switch, and each realm on its host. `realms` must outlive the result.
  static Placement across(const std::map<std::string, Hosts::Host>& realms);
  static std::filesystem::path programs();
  /// Two realms of `trainers` each, and a model of that many elements.
  static json job(const std::string& sync, int trainers, std::uint64_t elements);
  /// That job with bench-drilled in place of the synthetic model.
  static json with_own_trainer(json job, const std::string& kind, int step_ms);
  /// Throws RunError if the condition does not come true within a minute.
  static void await(const std::string& what, const std::function<bool()>& condition);

  /// Returns once a round has had every trainer, or its target. The folder is kept if an exception ends the
  /// drill.
  Drill(const json& job, const Placement& placement);
  explicit Drill(const json& job) : Drill(job, {}) {}
  Drill(Drill&&) = delete;
  ~Drill();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// "broker", the shards and the trainers.
  [[nodiscard]] std::vector<std::string> ids() const;
  orchestrator::Child& process(const std::string& id);
  /// Kills the old process of that id, if it still runs. A rank is started with its whole process group.
  void start(const std::string& id);
  void require_running(const std::string& id);
  /// Whether that worker is a rank, and has ended as a rank does when its process group is dropped.
  bool has_lost_its_group(const std::string& id);

  /// Waits for that many more rounds, and returns the last one's event.
  json await_rounds(std::uint64_t count, const std::function<void()>& meanwhile = [] {});
  json await_full_round(const std::function<void()>& meanwhile = [] {});

  /// Throws RunError unless the log has each round once and adds up to the checkpointed model, and no trainer
  /// has lost a state.
  Audit stop_and_audit();

 private:
  [[nodiscard]] std::filesystem::path log_of(const std::string& id) const;
  void read_last_round();
  void stop();
  [[nodiscard]] double error_of_model(const std::map<std::uint64_t, float>& totals) const;

  std::filesystem::path folder_;
  job::Job job_;
  orchestrator::Rendezvous rendezvous_{job_};
  // A job on loopback has an environment with its broker, and any other job has only a broker.
  std::optional<orchestrator::LocalEnvironment> environment_;
  std::optional<orchestrator::LocalBroker> broker_;
  std::map<std::string, job::Worker> plan_;
  std::map<std::string, std::optional<orchestrator::Child>> workers_;
  json last_round_ = {{"round", 0}};
};

}  // namespace fedring::bench
