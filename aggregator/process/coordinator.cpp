// The coordinator, which is the process of shard 0. It drives the aggregator's machine: it feeds the machine
// what comes from the broker, the shard and the clock, and performs the machine's actions.
#include <fmt/core.h>

#include <cassert>

#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/checkpoint/privacy_ledger.hpp"
#include "aggregator/checkpoint/sum_files.hpp"
#include "aggregator/monitoring/history_publisher.hpp"
#include "aggregator/monitoring/monitor.hpp"
#include "aggregator/process/mqtt_mapping.hpp"
#include "aggregator/process/server.hpp"
#include "aggregator/process/termination.hpp"
#include "aggregator/process/ticker.hpp"
#include "aggregator/shard/shard.hpp"
#include "channels/mqtt/paho.hpp"
#include "diagnostics/log.hpp"
#include "roles/aggregator/machine.hpp"
#include "roles/protocol/subscriptions.hpp"
#include "roles/protocol/wire.hpp"
#include "uplink/primitives.hpp"
#include "uplink/release_file.hpp"

namespace fedring::aggregator {
namespace {

namespace events = roles::events;
using namespace roles::aggregator;
using roles::Exit;

constexpr std::uint64_t ticks_between_rosters = 5;

/// Whether this input comes all the time, even while every trainer is training. Such inputs let the ticker
/// slow down.
bool is_routine(const Input& input) {
  const auto* heard = std::get_if<TrainerHeard>(&input);
  return heard != nullptr
             ? heard->heartbeat.state == roles::TrainerHeartbeat::State::alive
             : std::holds_alternative<roles::Tick>(input) || std::holds_alternative<AggregatorHeard>(input) ||
                   std::holds_alternative<Revoked>(input);
}

/// One incarnation of the coordinator. If the machine exits with `again`, another one resumes from the
/// checkpoint.
class Coordinator {
 public:
  Coordinator(const job::Job& job, const Options& options, const Checkpoints& checkpoints,
              const Origin& origin, const Machine::RestartState& restart_state)
      : job_(job),
        options_(options),
        topics_(job.name),
        checkpoints_(checkpoints),
        event_log_(options.out / roles::events::log_file, origin.finished(), origin.event_log),
        shard_(loop_, {job::Tier(job), 0, incarnation_, options.out, options.rule_socket}, options,
               {[this](const Input& input) { feed(input); }}),
        machine_(job::Tier(job), start_state(origin, restart_state), channels::steady_time()),
        mqtt_(loop_,
              {.network = options.network,
               .name = job.name + "-aggregator",
               .subscriptions = roles::subscriptions_of_coordinator(job),
               .will = {{topics_.aggregator_heartbeat(), roles::encode(roles::Notice(machine_.will()))}},
               .patience = job.failure_timeout,
               .unacknowledged_subscription = topics_.trainer_heartbeat(roles::Topics::Party())},
              {.up =
                   [this] {
                     mqtt_.publish({topics_.ending(), "", true});
                     monitor_.connected();
                     history_.connected();
                     feed(roles::BrokerUp{});
                   },
               .down = [this] { feed(roles::BrokerDown{}); },
               .message = [this](const auto& message) { hear(input_from(message, topics_, {})); }}),
        monitor_(job, origin.finished(), mqtt_, sites_,
                 [this] { return std::pair(machine_.roster(), machine_.stopped_by()); }),
        history_(loop_, job.name, options.out / roles::events::log_file, mqtt_, sites_) {}

  Coordinator(Coordinator&&) = delete;

  [[nodiscard]] const Machine::RestartState& restart_state() const { return machine_.restart_state(); }

  /// Returns once all that has happened is in the log, or throws the first error.
  Exit run() {
    loop_.on_termination(
        [this](const char* signal) { feed(roles::Stop{fmt::format("stopped by {}", signal)}); });
    feed(Revoked{options_.network.revoked()});
    ticker_.start([this] { tick(); });
    std::exception_ptr first_error;
    while (!exit_) {
      try {
        loop_.run();
      } catch (const std::exception& error) {
        if (!first_error) first_error = std::current_exception();
        feed(roles::FatalError{error.what()});
      }
    }
    if (monitor_.has_published()) history_.finish();
    if (const auto ending = machine_.ending())
      mqtt_.publish({topics_.ending(), roles::encode(roles::Notice(*ending)), true});
    if (first_error) std::rethrow_exception(first_error);
    if (exit_->outcome == Exit::Outcome::stopped) monitor_.suspend();
    return *exit_;
  }

 private:
  [[nodiscard]] Machine::Start start_state(const Origin& origin, const Machine::RestartState& restart_state) {
    checkpoints_.claim(incarnation_);
    const job::Address address = shard_.address();
    log::info("job {}: committers dial {}; output goes to {}", job_.name, address.text(),
              options_.out.string());
    const job::Spending spending =
        job_.privacy.site_dp
            ? read_spending(options_.out, origin.progress && origin.progress->aggregations > 0)
            : job::Spending{};
    return {incarnation_,      restart_state,   address.text(),         origin.tensors,
            origin.init,       origin.progress, event_log_.evaluated(), tensor::machine_memory(),
            event_log_.done(), spending,        &primitives_,           &releases_};
  }

  void tick() {
    feed(roles::Tick{});
    if (++ticks_ % ticks_between_rosters != 0) return;
    feed(Revoked{options_.network.revoked()});
    monitor_.refresh();
    if (monitor_.has_published()) history_.refresh();
  }

  void hear(const Input& input) {
    if (const auto* heard = std::get_if<TrainerHeard>(&input))
      options_.expect_realm(heard->heartbeat.id.realm);
    const auto* asked = std::get_if<Asked>(&input);
    if (asked != nullptr) options_.expect_realm(asked->trainer.realm);
    if (asked == nullptr || !std::holds_alternative<roles::SumRequest>(asked->request)) return feed(input);
    const auto looked_up = std::make_shared<Asked>(*asked);
    log_thread_.offload(
        [this, looked_up] {
          looked_up->stored = sums_.find(std::get<roles::SumRequest>(looked_up->request).id);
        },
        [this, looked_up] { feed(*looked_up); });
  }

  void feed(const Input& input) {
    if (!is_routine(input)) ticker_.note_activity();
    for (const Action& action : machine_.handle(input, channels::steady_time())) {
      std::visit([&](const auto& alternative) { perform(alternative); }, action);
    }
  }

  // A site would wait for ever for a reply that the broker cannot carry.
  void perform(const Notify& notify) {
    const channels::Mqtt::Message message = message_for(notify, topics_, {}, options_.network);
    const bool is_reply = std::holds_alternative<roles::RunConfig>(notify.notice) ||
                          std::holds_alternative<roles::SumReply>(notify.notice);
    if (const auto excess = is_reply ? mqtt_.excess_of(message) : std::nullopt)
      loop_.post(
          [this, excess] { feed(roles::FatalError{"the params or a sum are too large: " + *excess}); });
    mqtt_.publish(message);
  }
  void perform(const SaveBest& save) {
    log_thread_.offload([this, save] { checkpoints_.amend(save.best); }, [] {});
  }
  // The actions that follow release the sum, so this one blocks.
  void perform(const Spend& spend) { write_spending(options_.out, spend.total); }
  void perform(const SaveSum& save) {
    log_thread_.offload([this, save] { sums_.save(save.sum); }, [this, save] { feed(SumSaved{save.sum}); });
  }
  static void perform(const roles::Log& line) { log::warning("{}", line.text); }
  template <class ForTheShard>
  void perform(const ForTheShard& action) {
    shard_.perform(action);
  }

  void perform(const Exit& exit) {
    log_thread_.offload([] {},
                        [this, exit] {
                          exit_ = exit;
                          loop_.stop();
                        });
  }

  void perform(const Save& save) {
    Manifest manifest{save.progress, checkpoints_.settings(), {}, save.tensors};
    std::vector<events::Logged> entries;
    for (const events::Event& event : save.events) {
      const events::Logged& logged = entries.emplace_back(monitor_.timestamp(event, save.at));
      manifest.event_log.lines.push_back(events::to_json(event, logged.job, logged.time));
    }
    const auto finalize = [this, manifest]() mutable {
      event_log_.sync();
      manifest.event_log.bytes = event_log_.bytes();
      checkpoints_.finalize(manifest, incarnation_);
      event_log_.append(manifest.event_log.lines);
    };
    log_thread_.offload(
        finalize, [this, entries, lines = manifest.event_log.lines, kept = save.progress.checkpoints()] {
          for (std::size_t i = 0; i < entries.size(); ++i) monitor_.announce(entries[i], lines[i]);
          log_thread_.offload([this, kept] { sync_and_prune(kept); }, [] {});
          feed(CheckpointSaved{});
        });
  }

  // The next checkpoint needs the log on the disk, and at this point no round waits for the sync.
  void sync_and_prune(const roles::KeptCheckpoints& kept) {
    event_log_.sync();
    checkpoints_.prune(kept.rounds, incarnation_);
  }

  void perform(const Record& record) {
    ticker_.note_activity();
    const events::Logged logged =
        monitor_.timestamp(record.event, record.at.value_or(channels::steady_time()));
    const std::string line = events::to_json(logged.event, logged.job, logged.time);
    const auto append = [this, line, failing = std::holds_alternative<events::Failed>(record.event)] {
      try {
        event_log_.append({&line, 1});
      } catch (const RunError&) {
        if (!failing) throw;  // The disk may be why the job is failing, and the others must still be told.
      }
    };
    log_thread_.offload(append, [this, logged, line] { monitor_.announce(logged, line); });
  }

  const job::Job& job_;
  const Options& options_;
  const roles::Incarnation incarnation_{static_cast<std::uint64_t>(channels::calendar_time().count())};
  roles::Topics topics_;
  const Checkpoints& checkpoints_;
  std::optional<Exit> exit_;

  channels::Loop loop_;
  Ticker ticker_{loop_, job_.failure_timeout};
  std::uint64_t ticks_ = 0;
  EventLog event_log_;
  const SumFiles sums_{job_, options_.out};
  // Only this thread touches the event log, the manifest and the sums, so no round waits for them.
  channels::WorkerThread log_thread_{loop_};
  Shard shard_;
  uplink::OpenSslPrimitives primitives_;
  uplink::ReleaseFile releases_{options_.out / "rounds.released"};
  Machine machine_;
  channels::Mqtt mqtt_;
  const Sites sites_ = [this] { return sites_with_kits(job_, options_.network); };
  Monitor monitor_;
  HistoryPublisher history_;
};

}  // namespace

void run_coordinator(const job::Job& job, const Options& options) {
  assert(options.shard == 0);
  const Checkpoints checkpoints(job, options.out);
  const auto now = static_cast<std::uint64_t>(channels::calendar_time().count());
  const SumFiles sums(job, options.out);
  if (options.from_round) {
    checkpoints.rewind({{now}, {*options.from_round}});
    sums.remove_from({*options.from_round + 1});
  }
  Machine::RestartState restart_state{{now}};
  Exit exit{Exit::Outcome::again};
  for (Termination termination; exit.outcome == Exit::Outcome::again;) {
    if (const auto signal = termination.signal()) {
      exit = {Exit::Outcome::stopped, "stopped by " + *signal};
      break;
    }
    Coordinator coordinator(job, options, checkpoints, find_origin(job, checkpoints), restart_state);
    exit = coordinator.run();
    restart_state = coordinator.restart_state();
    if (exit.outcome != Exit::Outcome::again) channels::Paho::keep_threads();
  }
  try {
    if (!checkpoints.has_any())
      sums.remove_from({});  // The next start is a new run, perhaps with other data.
    checkpoints.complete_model();
  } catch (const std::runtime_error& error) {
    if (exit.outcome != Exit::Outcome::failed) throw;
    log::warning("{}", error.what());  // The job's own failure is the one to report.
  }
  if (exit.outcome == Exit::Outcome::done) {
    const std::filesystem::path model = checkpoints.model_path();
    log::info("{}; {}", exit.cause, exists(model) ? "the model is " + model.string() : "it has no model");
  } else if (exit.outcome == Exit::Outcome::stopped) {
    log::info("{}; start again with the same --out to resume", exit.cause);
  } else {
    throw RunError(exit.cause);
  }
}

}  // namespace fedring::aggregator
