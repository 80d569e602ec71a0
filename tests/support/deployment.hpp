// A job as real processes around a real broker, in a folder of its own.
#pragma once

#include <functional>
#include <list>

#include "orchestrator/run/local_broker.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::test {

using orchestrator::Child;

class Deployment {
 public:
  explicit Deployment(const json& job) { set_job(job); }

  const TempFolder& folder() { return folder_; }
  void set_job(const json& job) { folder_.write("job.json", job.dump(2)); }

  /// The address is chosen first, so that the broker can start last.
  const job::Address& broker_address();
  void start_broker();
  void kill_broker() { broker_.reset(); }

  /// In the job's folder, with FEDRING_BROKER set if the broker has an address.
  Child& start(const std::vector<std::string>& command);
  Child& start_aggregator(std::vector<std::string> flags = {});
  Child& start_trainer(const std::string& id, const std::string& name = "fedring-trainer");
  /// Starts the broker, the aggregators and the expected trainers. Returns the workers by id.
  std::map<std::string, Child*> start_all(const std::string& trainer_program = "fedring-trainer");
  /// `fedring run`, to its end. Returns its exit status.
  int run();
  Child& last() { return children_.back(); }

  /// Fails the test, with every process's output, if the condition does not come true within two minutes.
  void await(const std::string& what, const std::function<bool()>& condition);
  /// Returns the exit status, or minus the signal.
  int await_exit(Child& child);
  void await_output(Child& child, const std::string& text);
  /// The first event of that kind that has all the keys and values of `having`.
  json await_event(const std::string& kind, const json& having = json::object());
  /// Requires status 0 of every process that was not killed.
  void await_success();

  [[nodiscard]] std::vector<json> events(const std::string& kind) const;
  [[nodiscard]] fs::path model() const { return folder_ / "out/model.safetensors"; }

  /// Makes a scripted trainer stop before that step, until `release` is called.
  void hold(const std::string& id, int round, int step);
  void release(const std::string& id, int round, int step);

 private:
  [[nodiscard]] std::string transcript() const;

  TempFolder folder_;
  std::optional<job::Address> broker_address_;
  std::optional<orchestrator::LocalBroker> broker_;
  std::list<Child> children_;
};

/// The process that `parent` has started with these words in its command line.
pid_t child_of(const Child& parent, const std::string& words);

/// The trainers of all of a round event's commits, in order.
std::vector<std::string> trainers_in(const json& round);

/// The value that every weight of a synthetic or scripted model must have after these rounds, worked out from
/// their events alone.
double synthetic_value(const std::vector<json>& rounds);

/// Requires every weight in the file to be `value`.
void require_uniform(const fs::path& model, double value);

}  // namespace fedring::test
