#include "orchestrator/doctor/connections.hpp"

#include <cstdlib>
#include <utility>

#include "channels/framing/frame.hpp"
#include "job/tier.hpp"
#include "roles/protocol/topics.hpp"
#include "roles/protocol/wire.hpp"
#include "tensor/hash.hpp"
#include "uplink/notices.hpp"
#include "uplink/route.hpp"

namespace fedring::orchestrator {
namespace {

using channels::Fault;
using Party = roles::Topics::Party;
using Step = Fault::Step;

constexpr channels::Duration patience = std::chrono::seconds(5);
constexpr channels::Duration longest_heartbeat_wait = std::chrono::seconds(3);

/// The advice is chosen by words in the error's text, so those words must stay as the TLS code and the kit
/// write them.
const char* fix_for_tls(const std::string& cause) {
  using Advice = std::pair<const char*, const char*>;
  for (const auto& [words, fix] : {
           Advice{"this kit's certificate", "ask for fedring provision --renew, and copy the kit again"},
           Advice{"there is no kit", "give this site's kit with --kit or FEDRING_KIT"},
           Advice{"for another host",
                  "dial one of those, or have this one added with fedring provision --host"},
           Advice{" CA",
                  "use a kit from the hub's own provisioning, and exempt the hub from TLS inspection. For a "
                  "broker with another CA, give --broker-ca"},
           Advice{"its certificate", "have the hub's kit renewed, or check that this is the right port"},
       }) {
    if (cause.find(words) != std::string::npos) return fix;
  }
  return "check that this is the right port, that it has TLS, and that nothing inspects TLS on the way";
}

/// The network path to the broker or the aggregator. It turns a connection's fault into findings.
struct NetworkPath {
  std::string peer;
  job::Address target;
  job::Address first_hop;
  bool tls = false;

  [[nodiscard]] std::string fix_for(const Fault& fault) const {
    const bool proxy_is_usual =
        std::getenv("https_proxy") != nullptr || std::getenv("HTTPS_PROXY") != nullptr;
    const char* hint =
        first_hop == target && proxy_is_usual ? ". https_proxy is set here, so try --proxy" : "";
    switch (fault.step) {
      case Step::lookup:
        return fmt::format("check the spelling of {}, and this site's DNS or /etc/hosts{}", first_hop.host,
                           hint);
      case Step::reach:
        return fmt::format(
            "have the firewall let this host dial {}, and check that something listens there{}{}",
            first_hop.text(), hint,
            peer == "broker" ? ""
                             : R"(. If only the broker's port is open, give the uplink "backend": "mqtt")");
      case Step::proxy:
        return fmt::format("have the proxy allow CONNECT to {}, and check the login in its URL",
                           target.text());
      case Step::login:
        if (fault.cause.starts_with("its limit"))
          return "raise that limit at the broker, or use another broker";
        if (fault.cause.starts_with("it refuses the subscription"))
          return "let this user read the job's topics";
        return fault.refusal ? "check FEDRING_BROKER_USER and FEDRING_BROKER_PASSWORD"
                             : "check the URL's scheme and port, and see the broker's log";
      default:
        return fix_for_tls(fault.cause);
    }
  }

  /// Prints a line for each step of connecting, up to the one that failed. Returns whether none failed.
  bool report(const Fault& fault, Findings& findings) const {
    struct Check {
      Step step;
      const char* name;
      bool applies;
      std::string success;
    };
    for (const Check& check : {
             Check{Step::lookup, "name lookup", !job::is_ip_address(first_hop.host),
                   first_hop.host + " is known"},
             Check{Step::reach, "reach", true, first_hop.text() + " answers"},
             Check{Step::proxy, "proxy", first_hop != target, "it connects to " + target.text()},
             Check{Step::tls, "TLS", tls, "each side accepts the other"},
             Check{Step::login, "login", peer == "broker", "it is accepted"},
         }) {
      const std::string name = fmt::format("{} {}", peer, check.name);
      if (fault.step == check.step || (fault.step == Step::use && check.step == Step::login)) {
        findings.fail(name, fault.cause, fix_for(fault));
        return false;
      }
      if (check.applies) Findings::pass(name, check.success);
    }
    return true;
  }
};

class Connections {
 public:
  Connections(const job::Job& job, job::TrainerId id, const channels::Network& network, Findings& findings)
      : job_(job), id_(std::move(id)), network_(network), findings_(findings) {}

  void check() {
    if (!check_broker()) return;
    check_packet_limit();
    check_acl();
    if (!await(longest_heartbeat_wait, [this] { return heartbeat_ || incompatibility_; })) {
      return Findings::warn(
          "aggregator", "no heartbeat has come from it, so the connection to it is not tried",
          "start it, and run this again. If it runs, it may be on another broker, or run another job");
    }
    if (incompatibility_) return findings_.fail("aggregator", *incompatibility_);
    if (const auto difference = job::difference(job::settings_of(job_), heartbeat_.value().settings)) {
      findings_.fail("job file", *difference, "use the aggregator's job file");
    } else {
      Findings::pass("job file", "it agrees with the aggregator's");
    }
    check_aggregator(heartbeat_.value().address);
  }

 private:
  bool await(channels::Duration longest, const std::function<bool()>& condition) {
    channels::Timer poll(loop_);
    poll.every(std::chrono::milliseconds(10), [&, deadline = channels::steady_time() + longest] {
      if (condition() || channels::steady_time() > deadline) loop_.stop();
    });
    loop_.run();
    return condition();
  }

  bool check_broker() {
    mqtt_.emplace(
        loop_,
        channels::Mqtt::Options{
            network_, job_.name + "-doctor", {topics_.aggregator_heartbeat(tier_.realm())}, {}, patience},
        channels::Mqtt::Handlers{.up = [this] { outcome_ = Fault{}; },
                                 .down = [] {},
                                 .message = [this](const auto& message) { hear(message); },
                                 .failed = [this](const Fault& fault) { outcome_ = fault; }});
    const job::Broker& broker = network_.broker();
    return NetworkPath{"broker", broker.address, network_.first_hop(broker.address), broker.tls}.report(
        outcome(), findings_);
  }

  Fault outcome() {
    await(2 * patience, [this] { return outcome_.has_value(); });
    return std::exchange(outcome_, std::nullopt).value_or(Fault{Step::reach, "nothing answers"});
  }

  void hear(const channels::Mqtt::Message& message) {
    try {
      const roles::Notice notice = notices_.read(message);
      const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice);
      if (heartbeat != nullptr && heartbeat->state == roles::AggregatorHeartbeat::State::serving)
        heartbeat_ = *heartbeat;
    } catch (const InputError& error) {
      incompatibility_ = error.what();
    }
  }

  // Only a built-in model's tensors are known here.
  void check_packet_limit() {
    const channels::Mqtt& mqtt = mqtt_.value();
    const roles::TrainerHeartbeat heartbeat{.id = id_, .tensors = job::built_in_tensors(job_)};
    if (const auto excess = mqtt.excess_of({topics_.trainer_heartbeat(id_), roles::encode(heartbeat)})) {
      return findings_.fail("packet limit", "the list of the model's tensors is too large: " + *excess,
                            "raise the broker's limit, which is max_packet_size in Mosquitto");
    }
    Findings::pass("packet limit", byte_size(mqtt.largest_packet()));
  }

  // A broker without an ACL is not probed further, as the probes would reach whoever watches the job.
  void check_acl() {
    channels::Mqtt& mqtt = mqtt_.value();
    std::vector own{topics_.trainer_heartbeat(Party(id_.realm, "doctor"))};
    if (tier_.is_brokered(id_)) own.push_back(topics_.up(Party(id_.realm, "doctor"), tier_.realm()));
    for (const std::string& topic : own) {
      if (!mqtt.may_publish(topic)) {
        return findings_.fail(
            "ACL", "this site may not publish on " + topic,
            "run fedring provision with a job file that has this realm, and send the broker SIGHUP");
      }
    }
    for (const std::string& topic :
         {topics_.trainer_heartbeat(Party("doctor-0", "0")), topics_.inbox(Party(id_.realm, "doctor")),
          topics_.aggregator_heartbeat(), topics_.dashboard(), topics_.events(), topics_.stop()}) {
      if (!mqtt.may_publish(topic)) continue;
      const std::string text = "the broker lets this site publish on " + topic + ", which is not its own";
      const std::string fix = "run the broker with the acl that fedring provision made";
      return network_.holder() ? findings_.fail("ACL", text, fix) : Findings::warn("ACL", text, fix);
    }
    Findings::pass("ACL", "this site may speak for itself, and for nobody else");
  }

  void check_aggregator(const std::string& address) {
    uplink::Route route(loop_, job_, {id_.realm, job::max_trainer_index}, network_, patience);
    const channels::FrameBytes probe =
        channels::encode({.fence = {channels::job_tag(job_.name)}, .checksum = tensor::hash({})});
    channels::FrameBytes answer{};
    try {
      const std::shared_ptr<channels::Stream> stream = route.dial(0, address);
      stream->write(probe, {}, [](const Fault& /*the read reports it*/, std::size_t) {});
      stream->read(answer, answer.size(), [this](const Fault& fault, std::size_t) { outcome_ = fault; });
      const Fault fault = outcome();
      stream->close();
      const job::Address target = job::parse_address(address);
      if (!tier_.is_brokered(id_)) {
        NetworkPath{"aggregator", target, network_.first_hop(target), network_.holder().has_value()}.report(
            fault, findings_);
      } else if (fault) {
        findings_.fail("aggregator", "through the broker: " + fault.cause,
                       "see the aggregator's log, and the broker's ACL");
      } else {
        Findings::pass("aggregator", "it answers through the broker");
      }
    } catch (const InputError& error) {
      findings_.fail("aggregator", error.what());
    }
  }

  const job::Job& job_;
  job::TrainerId id_;
  const channels::Network& network_;
  Findings& findings_;
  job::Tier tier_ = job::Tier::above(job_, id_);
  roles::Topics topics_{job_.name};
  uplink::Notices notices_{network_};
  std::optional<Fault> outcome_;
  std::optional<roles::AggregatorHeartbeat> heartbeat_;
  std::optional<std::string> incompatibility_;
  channels::Loop loop_;
  std::optional<channels::Mqtt> mqtt_;
};

}  // namespace

void check_connections(const job::Job& job, const job::TrainerId& id, const channels::Network& network,
                       Findings& findings) {
  Connections(job, id, network, findings).check();
}

}  // namespace fedring::orchestrator
