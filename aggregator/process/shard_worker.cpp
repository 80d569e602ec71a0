// A shard worker, which is the process of a shard other than 0. It drives the worker's machine, which finds
// the coordinator through the broker, and then passes the coordinator's orders to the shard.
#include <fmt/core.h>

#include <cassert>

#include "aggregator/checkpoint/checkpoints.hpp"
#include "aggregator/process/server.hpp"
#include "aggregator/shard/shard.hpp"
#include "channels/mqtt/mqtt.hpp"
#include "diagnostics/log.hpp"
#include "roles/protocol/subscriptions.hpp"
#include "roles/protocol/wire.hpp"
#include "roles/shard/worker_machine.hpp"
#include "uplink/notices.hpp"

namespace fedring::aggregator {
namespace {

namespace shard_worker = roles::shard_worker;
using roles::Exit;

class ShardWorker {
 public:
  ShardWorker(const job::Job& job, const Options& options)
      : job_(job),
        options_(options),
        machine_(job, options.shard, {static_cast<std::uint64_t>(channels::calendar_time().count())},
                 channels::steady_time()),
        mqtt_(loop_,
              {.network = options.network,
               .name = fmt::format("{}-shard-{}", job.name, options.shard),
               .subscriptions = roles::subscriptions_of_shard_worker(job),
               .patience = job.failure_timeout},
              {.up = [] {}, .down = [] {}, .message = [this](const auto& message) { hear(message); }}) {}

  Exit run() {
    loop_.on_termination(
        [this](const char* signal) { feed(roles::Stop{fmt::format("stopped by {}", signal)}); });
    ticker_.every(roles::tick_period, [this] { feed(roles::Tick{}); });
    try {
      loop_.run();
    } catch (const std::exception& error) {
      feed(roles::FatalError{error.what()});
      throw;
    }
    return exit_;
  }

 private:
  void hear(const channels::Mqtt::Message& message) {
    const roles::Notice notice = notices_.read(message);
    if (const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice))
      feed(shard_worker::AggregatorHeard{*heartbeat});
  }

  void feed(const shard_worker::Input& input) {
    for (shard_worker::Action& action : machine_.handle(input, channels::steady_time())) {
      std::visit([&](auto& alternative) { perform(alternative); }, action);
    }
  }

  void perform(shard_worker::Join& join) {
    const Shard& shard = shard_.emplace(
        loop_, ShardId{job::Tier(job_), options_.shard, join.registration.coordinator, options_.out},
        options_, Shard::Handlers{.report = [this](const roles::ShardReport& report) {
          perform(shard_worker::Report{report});
        }});
    join.registration.address = shard.address().text();
    join.registration.folder = claimant_of(options_.out);
    log::info("job {}: shard {} joins shard 0 at {}; committers dial {}", job_.name, options_.shard,
              join.coordinator, join.registration.address);
    channels::Link& coordinator = coordinator_.emplace(
        options_.network.dial_aggregator(loop_, job::parse_address(join.coordinator), {},
                                         job_.failure_timeout + roles::reconnect_time),
        channels::Fence{channels::job_tag(job_.name), join.registration.coordinator.value});
    coordinator.on_failure(
        [this](const std::string& cause, bool) { feed(shard_worker::CoordinatorLost{cause}); });
    coordinator.send_message(roles::encode(roles::Upstream(join.registration)));
    coordinator.send_heartbeats(loop_, job_.failure_timeout);
    coordinator.expect_heartbeats(loop_, job_.failure_timeout);
    listen();
  }

  void listen() {
    coordinator_.value().receive_message([this](const channels::Frame&, const tensor::Buffer& text) {
      listen();
      feed(shard_worker::Ordered{roles::decode<roles::Order>(text.text())});
    });
  }

  void perform(const shard_worker::Leave& /*leave*/) {
    coordinator_.reset();
    shard_.reset();
  }

  void perform(const shard_worker::Obey& obey) { shard_.value().obey(obey.order); }
  void perform(const shard_worker::Report& report) {
    coordinator_.value().send_message(roles::encode(report.report));
  }
  static void perform(const roles::Log& line) { log::warning("{}", line.text); }

  void perform(const Exit& exit) {
    exit_ = exit;
    loop_.stop();
  }

  const job::Job& job_;
  const Options& options_;
  uplink::Notices notices_{options_.network};
  Exit exit_;
  shard_worker::Machine machine_;
  channels::Loop loop_;
  channels::Timer ticker_{loop_};
  std::optional<channels::Link> coordinator_;
  std::optional<Shard> shard_;
  channels::Mqtt mqtt_;
};

}  // namespace

void run_shard_worker(const job::Job& job, const Options& options) {
  assert(options.shard > 0);
  const Exit exit = ShardWorker(job, options).run();
  const std::string text = fmt::format("shard {}: {}", options.shard, exit.cause);
  if (exit.outcome == Exit::Outcome::bad_input) throw InputError(text);
  if (exit.outcome == Exit::Outcome::failed) throw RunError(text);
  log::info("{}", text);
}

}  // namespace fedring::aggregator
