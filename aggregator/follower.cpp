// The process of a shard other than 0: it gives the follower's machine a broker, a connection and a shard.
#include <fmt/core.h>

#include "aggregator/checkpoints.hpp"
#include "aggregator/server.hpp"
#include "aggregator/shard.hpp"
#include "channels/mqtt.hpp"
#include "diagnostics/log.hpp"
#include "roles/follower_machine.hpp"
#include "roles/topics.hpp"
#include "roles/wire.hpp"
#include "uplink/notices.hpp"

namespace fedring::aggregator {
namespace {

namespace follower = roles::follower;
using roles::Exit;

class Follower {
 public:
  Follower(const job::Job& job, const Options& options)
      : job_(job),
        options_(options),
        machine_(job, options.shard, {static_cast<std::uint64_t>(channels::calendar_time().count())},
                 channels::steady_time()),
        mqtt_(loop_,
              {.network = options.network,
               .name = fmt::format("{}-shard-{}", job.name, options.shard),
               .subscriptions = {roles::Topics(job.name).beacon()},
               .patience = job.failure_timeout},
              {.up = [] {}, .down = [] {}, .message = [this](const auto& message) { hear(message); }}) {}

  Exit run() {
    loop_.on_termination(
        [this](const char* signal) { feed(roles::Stop{fmt::format("stopped by {}", signal)}); });
    ticker_.every(roles::tick_period, [this] { feed(roles::Tick{}); });
    try {
      loop_.run();
    } catch (const std::exception& error) {
      feed(roles::Broke{error.what()});
      throw;
    }
    return exit_;
  }

 private:
  void hear(const channels::Mqtt::Message& message) {
    const roles::Notice notice = notices_.read(message);
    if (const auto* beacon = std::get_if<roles::Beacon>(&notice)) feed(follower::Sighted{*beacon});
  }

  void feed(const follower::Input& input) {
    for (follower::Action& action : machine_.handle(input, channels::steady_time())) {
      std::visit([&](auto& alternative) { perform(alternative); }, action);
    }
  }

  void perform(follower::Join& join) {
    const Shard& shard =
        shard_.emplace(loop_, Post{job::Tier(job_), options_.shard, join.enlist.lead, options_.out}, options_,
                       Shard::Handlers{.report = [this](const roles::ShardReport& report) {
                         perform(follower::Report{report});
                       }});
    join.enlist.address = shard.address().text();
    join.enlist.folder = claimant_of(options_.out);
    log::info("job {}: shard {} joins shard 0 at {}; committers dial {}", job_.name, options_.shard,
              join.lead, join.enlist.address);
    channels::Link& lead =
        lead_.emplace(options_.network.dial_aggregator(loop_, job::parse_address(join.lead), {},
                                                       job_.failure_timeout + roles::reconnect_time),
                      channels::Fence{channels::job_tag(job_.name), join.enlist.lead.value});
    lead.on_failure([this](const std::string& cause, bool) { feed(follower::LeadLost{cause}); });
    lead.send_message(roles::encode(roles::Upstream(join.enlist)));
    lead.send_heartbeats(loop_, job_.failure_timeout);
    lead.expect_heartbeats(loop_, job_.failure_timeout);
    listen();
  }

  void listen() {
    lead_.value().receive_message([this](const channels::Frame&, const tensor::Buffer& text) {
      listen();
      feed(follower::Ordered{roles::decode<roles::Order>(text.text())});
    });
  }

  void perform(const follower::Leave& /*leave*/) {
    lead_.reset();
    shard_.reset();
  }

  void perform(const follower::Obey& obey) { shard_.value().obey(obey.order); }
  void perform(const follower::Report& report) { lead_.value().send_message(roles::encode(report.report)); }
  static void perform(const roles::Log& line) { log::warning("{}", line.text); }

  void perform(const Exit& exit) {
    exit_ = exit;
    loop_.stop();
  }

  const job::Job& job_;
  const Options& options_;
  uplink::Notices notices_{options_.network};
  Exit exit_;
  follower::Machine machine_;
  channels::Loop loop_;
  channels::Timer ticker_{loop_};
  std::optional<channels::Link> lead_;
  std::optional<Shard> shard_;
  channels::Mqtt mqtt_;
};

}  // namespace

void follow(const job::Job& job, const Options& options) {
  const Exit exit = Follower(job, options).run();
  const std::string text = fmt::format("shard {}: {}", options.shard, exit.cause);
  if (exit.outcome == Exit::Outcome::bad_input) throw InputError(text);
  if (exit.outcome == Exit::Outcome::failed) throw RunError(text);
  log::info("{}", text);
}

}  // namespace fedring::aggregator
