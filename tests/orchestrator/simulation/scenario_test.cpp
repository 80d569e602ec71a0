// Runs the files in scenarios/. Each is a list of commands, with what the simulated job does under each:
//
//   job JSON           starts a job: the tests' usual one, patched with this
//   hide TEXT          leaves the lines with this text out from here on
//   skip-until TEXT    runs until a line has this text, and shows nothing
//   run-until TEXT     the same, and shows every line
//   run-for SECONDS    runs for so long, and shows every line
//   start NAME         starts a trainer, or the aggregator
//   kill NAME          ends one without a goodbye
//   silence NAME NAME  has the connection between the two swallow all data, and stay open
//
// Lines that begin with # are comments, and indented lines are output. The simulator's checkers watch every
// scenario too. With FEDRING_REWRITE_SCENARIOS=1 the output is written into the files, for you to read and
// commit.
#include <cstdlib>
#include <fstream>
#include <regex>
#include <sstream>

#include "orchestrator/simulation/cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::simulation {
namespace {

class Scenario {
 public:
  /// Returns the command's output.
  std::string run(const std::string& command) {
    const std::string verb = command.substr(0, command.find(' '));
    const std::string argument = command.substr(verb.size() + 1);
    if (verb == "kill" || verb == "silence") cluster().env().check(&Checker::fault_strikes);
    if (verb == "job") {
      job_ = test::parsed(test::synthetic_job(argument));
      job_.seed = 1;  // With an even one, the model would have an embedding table.
      cluster_.emplace(job_, 1, [this](const std::string& line) { note(line); });
    } else if (verb == "hide") {
      hidden_.push_back(argument);
    } else if (verb == "run-until" || verb == "skip-until") {
      run_until(argument);
    } else if (verb == "run-for") {
      run_for(std::chrono::duration<double>(std::stod(argument)));
    } else if (verb == "start") {
      argument == "aggregator" ? cluster().start_aggregator()
                               : cluster().start_trainer(roles::TrainerId::parse(argument).value());
    } else if (verb == "kill") {
      kill(argument);
    } else {
      REQUIRE(verb == "silence");
      const std::size_t gap = argument.find(' ');
      cluster().env().network.swallow_between(argument.substr(0, gap), argument.substr(gap + 1));
    }
    const std::string output = std::exchange(output_, {});
    return verb == "skip-until" ? "" : output;
  }

 private:
  Cluster& cluster() { return cluster_.value(); }

  void note(const std::string& line) {
    static const std::regex spaces(" +");
    const std::string words = std::regex_replace(line, spaces, " ");
    const auto has = [&](const std::string& text) { return words.find(text) != std::string::npos; };
    if (has(awaited_)) awaited_.clear();
    if (std::ranges::none_of(hidden_, has)) output_ += line + '\n';
  }

  void run_until(const std::string& text) {
    const Time end = cluster().world().now() + std::chrono::minutes(1);
    for (awaited_ = text; !awaited_.empty() && cluster().world().now() < end;) cluster().world().step();
    CAPTURE(output_);
    REQUIRE(awaited_.empty());
  }

  void run_for(std::chrono::duration<double> time) {
    const auto end = cluster().world().now() + time;
    while (cluster().world().now() < end) cluster().world().step();
  }

  void kill(const std::string& name) {
    if (name == "aggregator") return cluster().aggregator()->die();
    const auto is_named = [&](const TrainerProcess& each) {
      return each.id().text() == name && each.process()->alive;
    };
    const auto victim = std::ranges::find_if(cluster().trainers(), is_named);
    REQUIRE(victim != cluster().trainers().end());
    victim->die();
  }

  job::Job job_;
  std::vector<std::string> hidden_;
  std::string awaited_;
  std::string output_;
  std::optional<Cluster> cluster_;
};

TEST_CASE("each scenario gives its transcript") {
  const std::string name =
      GENERATE("late_joiner", "committer_dies", "committer_dies_after_upload", "committer_dies_after_commit",
               "provisional_model_is_withdrawn", "aggregator_restarts", "silent_link", "silent_uplink");
  const auto path = test::source_folder() / "tests/orchestrator/simulation/scenarios" / (name + ".txt");
  const std::string expected = test::read_file(path);

  Scenario scenario;
  std::string actual;
  std::istringstream lines(expected);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(' ')) continue;
    actual += line + '\n';
    if (!line.empty() && !line.starts_with('#')) actual += scenario.run(line);
  }

  if (std::getenv("FEDRING_REWRITE_SCENARIOS") != nullptr) std::ofstream(path) << actual;
  CAPTURE(name);
  CHECK(actual == test::read_file(path));
}

}  // namespace
}  // namespace fedring::simulation
