// The process of a middle aggregator. It drives the middle's machine, with a shard for the rings below and an
// uplink to the parent above.
#include <fmt/core.h>

#include <cassert>

#include "aggregator/process/mqtt_mapping.hpp"
#include "aggregator/process/server.hpp"
#include "aggregator/process/termination.hpp"
#include "aggregator/shard/layouts.hpp"
#include "aggregator/shard/shard.hpp"
#include "diagnostics/log.hpp"
#include "roles/middle/machine.hpp"
#include "roles/protocol/subscriptions.hpp"
#include "roles/protocol/wire.hpp"
#include "uplink/encoder.hpp"
#include "uplink/heartbeat.hpp"
#include "uplink/notices.hpp"
#include "uplink/uplink.hpp"

namespace fedring::aggregator {
namespace {

namespace above = roles::trainer;
namespace below = roles::aggregator;
namespace events = roles::events;
using roles::Exit;

/// The connection to the parent, which can be made once the tensors are known.
class ParentLink {
 public:
  ParentLink(channels::Loop& loop, const job::Tier& tier, const channels::Network& network,
             uplink::Audit& audit, uplink::StateKeeper& keeper, uplink::FrozenStore& frozen,
             const job::Tensors& tensors, above::Feed feed)
      : layout_(layout_of(tensors)),
        memory_(uplink::ModelMemory::whole(layout_, tensor::Pool(2), frozen)),
        encoder_(loop, tier.job(), memory_, keeper),
        uplink_(loop, tier.job(), tier.id(), network, memory_, audit, {std::move(feed)}) {
    audit.set_tensors(tensors);
  }

  uplink::Encoder& encoder() { return encoder_; }
  uplink::Uplink& uplink() { return uplink_; }

 private:
  update::ModelLayout layout_;
  uplink::ModelMemory memory_;
  uplink::Encoder encoder_;
  uplink::Uplink uplink_;
};

/// One incarnation of the middle aggregator.
class Middle {
 public:
  Middle(const job::Tier& tier, const Options& options)
      : tier_(tier),
        network_(options.network),
        audit_(options.out, tier.job(), tier.id()),
        topics_(tier.job().name),
        shard_(loop_, {tier, 0, incarnation_, options.out}, options,
               {[this](const below::Input& input) { from_below(input); }}),
        address_(shard_.address().text()),
        machine_(tier, incarnation_, address_, channels::steady_time()),
        keeper_(loop_, options.out, tier.job(), tier.id(), uplink::StateKeeper::Start{},
                [this](const above::Input& input) { from_above(input); }),
        mqtt_(loop_,
              {.network = network_,
               .name = tier.job().name + "-" + tier.name(),
               .subscriptions = roles::subscriptions_of_middle(tier),
               .will = {{topics_.trainer_heartbeat(tier.id()), roles::encode(machine_.will())}},
               .patience = tier.job().failure_timeout},
              {.up = [this] { from_below(roles::BrokerUp{}); },
               .down = [this] { from_below(roles::BrokerDown{}); },
               .message = [this](const auto& message) { hear(message); }}) {}

  Middle(Middle&&) = delete;

  Exit run() {
    log::info("job {}: committers dial {} at {}", tier_.job().name, tier_.name(), address_);
    loop_.on_termination(
        [this](const char* signal) { from_below(roles::Stop{fmt::format("stopped by {}", signal)}); });
    ticker_.every(roles::tick_period, [this] {
      from_below(below::Revoked{network_.revoked()});
      from_below(roles::Tick{});
    });
    try {
      loop_.run();
    } catch (const std::exception& error) {
      from_below(roles::FatalError{error.what()});
      if (dynamic_cast<const InputError*>(&error) != nullptr) exit_.outcome = Exit::Outcome::bad_input;
    }
    loop_.finish_offloaded();
    return exit_;
  }

 private:
  void hear(const channels::Mqtt::Message& message) {
    if (!roles::is_from_above(topics_, tier_, message.topic))
      return from_below(input_from(message, topics_, tier_.realm()));
    from_above(above::Noticed{notices_.read(message)});
  }

  void from_below(const below::Input& input) {
    perform_all(machine_.from_below(input, channels::steady_time()));
  }
  void from_above(const above::Input& input) {
    perform_all(machine_.from_above(input, channels::steady_time()));
  }

  void perform_all(const roles::middle::Actions& actions) {
    for (const roles::middle::Action& action : actions)
      std::visit([this](const auto& each) { perform(each); }, action);
  }

  ParentLink& parent() {
    if (!parent_)
      parent_.emplace(loop_, tier_, network_, audit_, keeper_, shard_.frozen(), machine_.tensors(),
                      [this](const above::Input& input) { from_above(input); });
    return parent_.value();
  }

  void perform(const above::Announce& announce) {
    uplink::publish_heartbeat(mqtt_, topics_, announce.heartbeat);
  }
  void perform(const above::Dial& dial) { parent().uplink().dial(dial); }
  void perform(const above::Tell& tell) { parent().uplink().tell(tell); }
  void perform(const above::HangUp& /*hang_up*/) { parent().uplink().hang_up(); }
  void perform(const above::Restore& restore) { keeper_.perform(restore); }
  void perform(const above::Retain& retain) { keeper_.perform(retain); }
  void perform(const above::Encode& encode) { parent().encoder().perform(encode); }

  void perform(const below::Action& action) {
    std::visit([&](const auto& each) { perform_below(each); }, action);
  }
  void perform_below(const below::Notify& notify) {
    mqtt_.publish(message_for(notify, topics_, tier_.realm(), network_));
  }
  static void perform_below(const below::Saving auto& /*only the root does*/) {}
  void perform_below(const roles::Log& line) { log::info("{}: {}", tier_.name(), line.text); }
  template <class ForTheShard>
  void perform_below(const ForTheShard& action) {
    shard_.perform(action);
  }

  void perform_below(const below::Record& record) {
    if (const auto warning = events::warning_in(record.event)) log::warning("{}", *warning);
    const auto relay = [this]<class Event>(const Event& event) {
      if constexpr (std::is_constructible_v<events::Relayed, Event>)
        mqtt_.publish({topics_.reports(tier_.realm()), roles::encode(events::Relayed(event))});
    };
    std::visit(relay, record.event);
  }

  void perform_below(const Exit& exit) {
    exit_ = exit;
    loop_.stop();
  }

  const job::Tier& tier_;
  const channels::Network& network_;
  uplink::Audit audit_;
  uplink::Notices notices_{network_};
  const roles::Incarnation incarnation_{static_cast<std::uint64_t>(channels::calendar_time().count())};
  roles::Topics topics_;
  Exit exit_;

  channels::Loop loop_;
  channels::Timer ticker_{loop_};
  Shard shard_;
  std::string address_;
  roles::middle::Machine machine_;
  std::optional<ParentLink> parent_;
  uplink::StateKeeper keeper_;
  channels::Mqtt mqtt_;
};

}  // namespace

void run_middle(const job::Tier& tier, const Options& options) {
  assert(!tier.is_root());
  tensor::make_folder(options.out);  // For commits that wait on disk.
  for (Termination termination;;) {
    if (const auto signal = termination.signal()) return log::info("{}: stopped by {}", tier.name(), *signal);
    const Exit exit = Middle(tier, options).run();
    const std::string text = fmt::format("{}: {}", tier.name(), exit.cause);
    if (exit.outcome == Exit::Outcome::bad_input) throw InputError(text);
    if (exit.outcome == Exit::Outcome::failed) throw RunError(text);
    log::info("{}", text);
    if (exit.outcome != Exit::Outcome::again) return;
  }
}

}  // namespace fedring::aggregator
