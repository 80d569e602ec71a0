#include "channels/mqtt/mqtt.hpp"

#include <fmt/core.h>

#include <atomic>
#include <future>

#include "channels/mqtt/broker_proxy.hpp"
#include "channels/mqtt/paho.hpp"
#include "channels/runtime/random_word.hpp"
#include "channels/stream/silence.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::channels {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr std::size_t room_for_header = 64;
constexpr std::size_t least_packet_limit = 16 << 10;
constexpr std::size_t small_message_bytes = 4 << 10;
constexpr const char* probe_filter = "fedring-probe";
constexpr Duration redial_step = milliseconds(50);
constexpr Duration longest_redial = milliseconds(500);
constexpr milliseconds goodbye_time(1000);
/// Paho's sending thread can miss its wake-up. It then sleeps until the next request, or for a second. So if
/// the newest request has no answer after this long, a probe follows it.
constexpr milliseconds wake_up_delay(50);

seconds keepalive_for(Duration patience) {
  return std::clamp(std::chrono::ceil<seconds>(patience), seconds(5), seconds(60));
}

std::optional<std::string> shortfall_of(const Paho::Limits& limits) {
  if (limits.qos == Paho::Qos::at_most_once) return "its limit is QoS 0, and fedring needs QoS 1";
  if (!limits.has_wildcards) return "its limit is subscriptions without wildcards, and fedring needs those";
  if (limits.packet_bytes >= least_packet_limit) return std::nullopt;
  return fmt::format("its limit for a packet is {} bytes, and fedring needs at least {}", limits.packet_bytes,
                     least_packet_limit);
}

/// Whether a request has succeeded, once Paho knows.
class Delivery {
 public:
  /// Makes a Delivery usable as the request's callback.
  void operator()(const Paho::Answer& answer) const { promise_->set_value(answer.succeeded); }
  [[nodiscard]] bool is_known(Duration within = {}) const {
    return future_.wait_for(within) == std::future_status::ready;
  }
  [[nodiscard]] bool succeeds_within(Duration time) const { return is_known(time) && future_.get(); }

 private:
  std::shared_ptr<std::promise<bool>> promise_ = std::make_shared<std::promise<bool>>();
  std::shared_future<bool> future_ = promise_->get_future();
};

/// Decides when the broker has been silent for too long, and when to probe it. It does no I/O.
///
/// Other clients' messages keep coming when only the way to the broker is silent, so what counts is the
/// broker's answers to requests. A refusal counts too, as it also shows that both directions work. An answer
/// may wait behind a large incoming message on a slow link, so the bytes of such a message count as well.
class BrokerWatchdog {
 public:
  struct Decision {
    std::optional<Duration> exceeded_limit;  ///< If set, the connection is to be cut.
    bool probes = false;  ///< Whether to send a request, so that the broker has something to answer.
  };

  explicit BrokerWatchdog(Duration patience) : patience_(patience) {}

  /// Any thread may call this.
  void note_answer() { ++answers_; }
  void note_received(const Mqtt::Message& message) {
    has_small_message_ = has_small_message_ || message.payload.size() < small_message_bytes;
  }
  void note_published(const Mqtt::Message& message, const Delivery& delivery) {
    if (!large_published_ && message.payload.size() >= small_message_bytes) large_published_ = delivery;
  }
  void note_established() {
    slow_handshakes_ = 0;
    probed_at_.reset();
    silence_.reset();
  }
  void note_lost() { large_published_.reset(); }

  // In each `silence_check_period`, the client calls `note_bytes` and then `skip_check` or `check`.

  void note_bytes(std::uint64_t total_received) {
    const bool has_bytes = std::exchange(bytes_received_, total_received) != total_received;
    if (!std::exchange(has_small_message_, false) && has_bytes) silence_.reset();
  }

  void skip_check() { silence_.reset(); }

  Decision check(bool is_up, Duration keepalive) {
    const Duration silent = silence_.check(answers_.load(), silence_check_period(patience_));
    if (large_published_ && large_published_->is_known()) {
      if (is_up) patience_with_large_ = patience_;
      large_published_.reset();
    }
    if (const Duration limit = silence_limit(is_up); silent >= limit) {
      if (std::exchange(large_published_, std::nullopt)) patience_with_large_ *= 2;
      slow_handshakes_ += is_up ? 0 : 1;
      return {.exceeded_limit = limit};
    }
    if (!is_up || silent < std::min(patience_, keepalive) / 4) return {};
    const std::uint64_t answers = answers_.load();
    return {.probes = std::exchange(probed_at_, answers) != answers};
  }

 private:
  // A broker that is far away may need longer for a handshake, and a slow link for a large message.
  [[nodiscard]] Duration silence_limit(bool is_up) const {
    if (!is_up) return (1 + slow_handshakes_) * patience_ + longest_redial;
    return large_published_ ? patience_with_large_ : patience_;
  }

  Duration patience_;
  Duration patience_with_large_ = patience_;
  Silence silence_;
  std::atomic<std::uint64_t> answers_ = 0;
  std::optional<std::uint64_t> probed_at_;  // The count of answers at the last probe.
  std::uint64_t bytes_received_ = 0;        // At the last check.
  bool has_small_message_ = false;          // Whether one has come since the last check.
  std::int64_t slow_handshakes_ = 0;
  std::optional<Delivery> large_published_;  // The oldest large message that may be unanswered.
};

}  // namespace

// Keeps up the session: it connects, subscribes, and dials again after a failure. Paho's thread also sends
// the keepalives, so the callbacks on that thread only post to the loop.
class Mqtt::Client {
 public:
  Client(Loop& loop, Options options, Handlers handlers)
      : loop_(loop),
        options_(std::move(options)),
        handlers_(std::move(handlers)),
        redial_(loop),
        wake_up_(loop),
        checks_(loop),
        broker_proxy_(options_.network, keepalive_for(options_.patience)),
        paho_(broker_proxy_.address(), "fedring-" + options_.name + "-" + random_word(), paho_handlers()) {}

  void start() {
    checks_.every(silence_check_period(options_.patience), [this] { check_silence(); });
    connect();
  }

  [[nodiscard]] std::size_t largest_packet() const { return limits_.packet_bytes; }

  void publish(const Message& message) {
    if (!paho_.is_connected()) return;
    const Delivery delivery;
    try {
      paho_.publish(message, message.retained && limits_.retains,
                    [this, delivery, topic = message.topic](const Paho::Answer& answer) {
                      watchdog_.note_answer();
                      delivery(answer);
                      if (answer.reason == Paho::Reason::not_authorized)
                        post([this, topic] { warn_of_acl(topic); });
                    });
    } catch (const RunError& error) {
      return log::warning("cannot publish on {}: {}", message.topic, error.what());
    }
    last_published_ = delivery;
    watchdog_.note_published(message, delivery);
    wake_up_.after(wake_up_delay, [this, delivery] {
      if (!delivery.is_known()) probe();
    });
  }

  bool may_publish(const std::string& topic) {
    const Delivery delivery;
    try {
      paho_.publish({topic}, false, delivery);
    } catch (const RunError&) {
      return false;
    }
    return delivery.succeeds_within(keepalive_for(options_.patience));
  }

  void close() noexcept {
    try {
      if (!paho_.is_connected()) return;
      if (last_published_ && !flush(*last_published_)) return;
      const Delivery goodbye;
      paho_.disconnect(goodbye);
      std::ignore = goodbye.succeeds_within(goodbye_time);
      broker_proxy_.drain(goodbye_time);
    } catch (const RunError& error) {
      log::write(log::Level::warning, error.what());  // The will says goodbye instead.
    }
  }

 private:
  bool flush(const Delivery& last) {
    for (Duration waited{}; waited < goodbye_time && !last.is_known(wake_up_delay); waited += wake_up_delay)
      probe();
    return last.succeeds_within({});
  }

  void post(Callback callback) { loop_.post(alive_.wrap(std::move(callback))); }

  Paho::Answered on_loop(Paho::Answered answered) {
    return [this, answered = std::move(answered)](const Paho::Answer& answer) {
      post([answered, answer] { answered(answer); });
    };
  }

  Paho::Handlers paho_handlers() {
    const auto lose = [this](std::string cause) {
      post([this, fault = Fault{Fault::Step::use, std::move(cause)}] { lost(fault); });
    };
    return {.closed = [lose] { lose("the connection closed"); },
            .disconnected =
                [lose](Paho::Reason reason) { lose("it has disconnected: " + Paho::text_of(reason)); },
            .message =
                [this](Message received) {
                  if (!received.payload.empty())
                    post([this, message = std::move(received)] { take(message); });
                }};
  }

  void take(const Message& message) {
    watchdog_.note_received(message);
    try {
      handlers_.message(message);
    } catch (const ProtocolError& error) {
      log::warning("dropped a message on {}: {}", quote(message.topic), error.what());
    }
  }

  void check_silence() {
    watchdog_.note_bytes(broker_proxy_.bytes_received());
    if (!broker_proxy_.is_in_use() || (handlers_.failed && !was_up_)) return watchdog_.skip_check();
    const BrokerWatchdog::Decision decision = watchdog_.check(up_, limits_.keepalive);
    if (decision.exceeded_limit) {
      const std::string cause = fmt::format("it was silent for {:g} s",
                                            std::chrono::duration<double>(*decision.exceeded_limit).count());
      if (up_) log::warning("dialling the broker at {} again, as {}", options_.network.broker().url(), cause);
      broker_proxy_.cut({Fault::Step::reach, cause});
    } else if (decision.probes) {
      probe();
    }
  }

  // Paho pings too rarely. Every broker answers an UNSUBSCRIBE, whatever its ACL.
  void probe() {
    if (!paho_.is_connected()) return;
    try {
      paho_.unsubscribe(probe_filter, [this](const Paho::Answer&) { watchdog_.note_answer(); });
    } catch (const RunError& error) {
      log::warning("cannot probe the broker: {}", error.what());
    }
  }

  void warn_of_acl(const std::string& topic) {
    if (std::exchange(denied_, true)) return;
    log::warning(
        "the broker's ACL does not let this process publish on {}; if its kit is new, send the broker SIGHUP",
        topic);
  }

  void connect() {
    const seconds patience = keepalive_for(options_.patience);
    // Paho's timeout is the longer, so that `broker_proxy_` gives up first. It knows the cause.
    const Paho::Session session{patience, patience + seconds(1), options_.network.broker().login,
                                options_.will};
    try {
      paho_.connect(session, on_loop([this](const Paho::Answer& answer) {
                      if (!answer.succeeded) return lost(login_fault(answer));
                      limits_ = answer.limits;
                      subscribe();
                    }));
    } catch (const RunError& error) {
      lost({Fault::Step::use, error.what()});
    }
  }

  [[nodiscard]] Fault login_fault(const Paho::Answer& answer) const {
    using enum Paho::Reason;
    if (answer.reason == bad_user_name_or_password || answer.reason == not_authorized)
      return {Fault::Step::login, "it does not accept this user name and password", true};
    if (answer.reason == qos_not_supported)  // The will asks for QoS 1.
      return {Fault::Step::login, shortfall_of({.qos = Paho::Qos::at_most_once}).value(), true};
    if (answer.is_refusal()) return {Fault::Step::login, Paho::text_of(answer.reason)};
    return {Fault::Step::login,
            std::string("it does not answer in MQTT 5") +
                (options_.network.broker().tls ? "" : " (if it wants TLS, write mqtts://)")};
  }

  void subscribe() {
    if (const auto shortfall = shortfall_of(limits_)) return lost({Fault::Step::login, *shortfall, true});
    subscribing_ = options_.subscriptions.size();
    if (subscribing_ == 0) return established();
    try {
      for (const std::string& topic : options_.subscriptions) {
        paho_.subscribe(topic,
                        topic == options_.unacknowledged_subscription ? Paho::Qos::at_most_once
                                                                      : Paho::Qos::at_least_once,
                        on_loop([this, topic](const Paho::Answer& answer) { subscribed(topic, answer); }));
      }
      wake_up_.after(wake_up_delay, [this] {
        if (!up_) probe();
      });
    } catch (const RunError& error) {
      lost({Fault::Step::use, error.what()});
    }
  }

  void subscribed(const std::string& topic, const Paho::Answer& answer) {
    if (answer.is_refusal()) {
      lost({Fault::Step::login,
            fmt::format("it refuses the subscription to {}: {}", topic, Paho::text_of(answer.reason)), true});
    } else if (!answer.succeeded) {
      lost(login_fault(answer));
    } else if (--subscribing_ == 0) {
      established();
    }
  }

  void established() {
    if (std::exchange(was_up_, true) || failures_ > quiet_failures)
      log::info("reached the broker at {}", options_.network.broker().url());
    failures_ = 0;
    watchdog_.note_established();
    logged_.clear();
    up_ = true;
    handlers_.up();
  }

  // Only a refusal of the first connection is fatal. A later one may be cured by a new kit, which is taken up
  // without a restart.
  void lost(Fault fault) {
    if (const Fault outer = broker_proxy_.take_fault();
        outer && !fault.refusal && outer.step < Fault::Step::use)
      fault = outer;
    const std::string text =
        fmt::format("cannot reach the broker at {}: {}", options_.network.broker().url(), fault.cause);
    if (handlers_.failed) {
      handlers_.failed(fault);
    } else if (fault.refusal && !was_up_) {
      throw InputError(text + "; fedring doctor says more");
    } else if (failures_ >= quiet_failures && std::exchange(logged_, fault.cause) != fault.cause) {
      log::warning("{}; still trying", text);
    }
    ++failures_;
    watchdog_.note_lost();
    redial_.after(std::min(redial_step * failures_, longest_redial),
                  [this] { paho_.is_connected() ? subscribe() : connect(); });
    if (std::exchange(up_, false)) handlers_.down();
  }

  static constexpr std::int64_t quiet_failures = 3;  // A broker that is just starting is not worth a warning.

  Loop& loop_;
  Options options_;
  Handlers handlers_;
  Timer redial_;
  Timer wake_up_;
  bool up_ = false;
  bool was_up_ = false;
  bool denied_ = false;
  std::int64_t failures_ = 0;
  std::string logged_;  // The cause that was last logged.
  std::size_t subscribing_ = 0;
  Paho::Limits limits_;

  Timer checks_;
  BrokerWatchdog watchdog_{options_.patience};
  CancellationGuard alive_;
  BrokerProxy broker_proxy_;
  std::optional<Delivery> last_published_;
  Paho paho_;  // Declared last, so that it is destroyed before all that its thread uses.
};

Mqtt::Mqtt(Loop& loop, Options options, Handlers handlers)
    : client_(std::make_unique<Client>(loop, std::move(options), std::move(handlers))) {
  client_->start();
}

Mqtt::~Mqtt() { client_->close(); }

std::size_t Mqtt::largest_packet() const { return client_->largest_packet(); }

std::size_t Mqtt::largest_payload(const std::string& topic) const {
  return largest_packet() - std::min(largest_packet(), topic.size() + room_for_header);
}

std::optional<std::string> Mqtt::excess_of(const Message& message) const {
  if (message.payload.size() <= largest_payload(message.topic)) return std::nullopt;
  return fmt::format("a message on {} has {} bytes, and {} limit for a packet is {}", message.topic,
                     message.payload.size(),
                     largest_packet() < max_message_bytes ? "the broker's" : "fedring's", largest_packet());
}

void Mqtt::publish(const Message& message) {
  const std::optional<std::string> excess = excess_of(message);
  if (!excess) return client_->publish(message);
  if (oversized_.insert(message.topic).second)
    log::warning("{}, so it is dropped, as are others that large", *excess);
}

bool Mqtt::may_publish(const std::string& topic) { return client_->may_publish(topic); }

}  // namespace fedring::channels
