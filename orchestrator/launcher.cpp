#include "orchestrator/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <set>
#include <sstream>
#include <thread>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/local_broker.hpp"
#include "orchestrator/progress.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr channels::Duration poll_period = milliseconds(10);
constexpr channels::Duration time_to_leave = seconds(3);
constexpr channels::Duration time_for_last_snapshot = seconds(5);
constexpr std::size_t most_lines_shown = 40;
constexpr int status_interrupted = 128 + SIGINT;
constexpr int status_terminated = 128 + SIGTERM;

/// The end of a process's output, without its routine log lines.
std::string last_words(const Child& child) {
  std::list<std::string> lines;
  std::istringstream output(child.output());
  for (std::string line; std::getline(output, line);) {
    if (line.find(" info: ") == std::string::npos) lines.push_back(line);
    if (lines.size() > most_lines_shown) lines.pop_front();
  }
  std::string text;
  for (const std::string& line : lines) text += "  " + line + '\n';
  return text;
}

class Launcher {
 public:
  Launcher(const job::Job& job, job::Deployment deployment)
      : job_(job), deployment_(std::move(deployment)), out_(deployment_.out.value()), logs_(out_ / "logs") {
    loop_.on_termination([this](std::string_view signal) {
      progress_.value().say(fmt::format("stopped by {}; run it again with the same --out to resume", signal));
      status_ = signal == "SIGINT" ? status_interrupted : status_terminated;
      loop_.stop();
    });
    std::error_code error;
    fs::create_directories(logs_, error);
    if (error) throw InputError(fmt::format("{}: cannot write there: {}", out_.string(), error.message()));
    if (!deployment_.broker) deployment_.broker = broker_.emplace(logs_).address();
  }

  Launcher(Launcher&&) = delete;

  /// Workers get a moment to say goodbye, and the broker stays until they have.
  ~Launcher() {
    for (Running& worker : workers_) worker.process.signal(SIGTERM);
    const auto deadline = channels::steady_time() + time_to_leave;
    while (!std::ranges::all_of(workers_, &Running::ended) && channels::steady_time() < deadline) {
      std::this_thread::sleep_for(poll_period);
    }
  }

  int run() {
    const job::Address broker = deployment_.broker.value();
    progress_.emplace(loop_, job_, broker, job::in_seconds(channels::calendar_time()),
                      Progress::Handlers{[this] { start(); }, [] {}});
    timer_.after(std::max<channels::Duration>(job_.failure_timeout, seconds(5)),
                 [broker] { throw RunError("cannot reach the broker at " + job::broker_url(broker)); });
    loop_.run();
    return status_;
  }

 private:
  struct Running {
    Running(const job::Worker& worker, const fs::path& log_file)
        : id(worker.id),
          log(log_file),
          process({worker.command, log_file, worker.environment, worker.directory}) {}

    bool ended() { return process.ending().has_value(); }

    std::string id;
    fs::path log;
    Child process;
  };

  void start() {
    if (!workers_.empty()) return;
    for (const job::Worker& worker : job::plan(job_, deployment_)) {
      std::string name = worker.id;
      std::ranges::replace(name, '/', '_');
      try {
        workers_.emplace_back(worker, logs_ / (name + ".log"));
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}: roles.{}: {}", job_.file.string(), worker.role, error.what()));
      }
    }
    progress_.value().say(fmt::format("job {}: {} in {}, {}; broker {}; logs in {}", job_.name,
                                      counted(workers_.size() - 1, "trainer"),
                                      counted(job_.realms().size(), "realm"), counted(job_.rounds, "round"),
                                      job::broker_url(deployment_.broker.value()), logs_.string()));
    timer_.every(poll_period, [this] { poll(); });
  }

  void poll() {
    if (broker_ && broker_->process().ending()) {
      throw RunError(fmt::format("the broker {}:\n{}", broker_->process().ending().value().text(),
                                 last_words(broker_->process())));
    }
    for (Running& worker : workers_) {
      const std::optional<Ending>& ending = worker.process.ending();
      if (!ending || ending->clean()) continue;
      const std::string message = fmt::format("{} {}:\n{}Its log is {}", worker.id, ending->text(),
                                              last_words(worker.process), worker.log.string());
      if (ending->status == status_bad_input) throw InputError(message);
      throw RunError(message);
    }
    if (workers_.front().ended()) {
      wind_up();
    } else if (std::all_of(std::next(workers_.begin()), workers_.end(), std::mem_fn(&Running::ended))) {
      expect_done("every trainer has ended, and the job is not done");
    }
  }

  /// Whether the job is done. If it is not, and no snapshot on its way says so, the run has failed.
  bool expect_done(const char* otherwise) {
    const auto& dashboard = progress_.value().dashboard();
    if (dashboard && dashboard->state == roles::Dashboard::State::done) return true;
    if (!done_by_) done_by_ = channels::steady_time() + time_for_last_snapshot;
    if (channels::steady_time() > *done_by_)
      throw RunError(fmt::format("{}; the logs are in {}", otherwise, logs_.string()));
    return false;
  }

  // A trainer's own program may have work left after its last round, so those that saw the end are waited
  // for.
  void wind_up() {
    if (!expect_done("the aggregator was stopped before the job was done")) return;
    std::set<std::string> told;
    for (const auto& [name, realm] : progress_.value().dashboard().value().realms) {
      for (const job::TrainerId& id : realm.trainers) told.insert(id.text());
    }
    if (std::ranges::any_of(workers_,
                            [&](Running& worker) { return told.contains(worker.id) && !worker.ended(); }))
      return;
    progress_.value().say(fmt::format("the model is {}", (out_ / "model.safetensors").string()));
    loop_.stop();
  }

  const job::Job& job_;
  job::Deployment deployment_;
  fs::path out_;
  fs::path logs_;
  int status_ = status_done;
  std::optional<channels::Duration> done_by_;

  channels::Loop loop_;
  channels::Timer timer_{loop_};
  std::optional<LocalBroker> broker_;
  std::optional<Progress> progress_;
  std::list<Running> workers_;  // The aggregator is first.
};

}  // namespace

int launch(const job::Job& job, job::Deployment deployment) {
  if (const std::size_t workers = job.expected_trainers().size() + 1; workers > most_local_workers) {
    throw InputError(fmt::format(
        "{}: the job has {} workers, and run starts at most {}; spread them over machines with fedring plan",
        job.file.string(), workers, most_local_workers));
  }
  return Launcher(job, std::move(deployment)).run();
}

}  // namespace fedring::orchestrator
