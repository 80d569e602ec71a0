#include "channels/mqtt.hpp"

#include <fmt/core.h>
#include <mqtt/async_client.h>

#include <atomic>

#include "channels/conduit.hpp"
#include "channels/random_word.hpp"
#include "channels/silence.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::channels {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int at_most_once = 0;
constexpr int at_least_once = 1;
constexpr int most_queued = 60'000;  // Paho's default of 100 applies while connected too.
constexpr std::size_t room_for_header = 64;
constexpr std::size_t least_packet_limit = 16 << 10;
constexpr std::size_t small_message_bytes = 4 << 10;
constexpr const char* probe_filter = "fedring-probe";
constexpr Duration redial_step = milliseconds(50);
constexpr Duration longest_redial = milliseconds(500);
constexpr milliseconds goodbye_time(1000);

/// Paho sends every connection to the proxy that this variable names, and can be told only of another.
bool paho_wants_a_proxy() { return std::getenv("http_proxy") != nullptr; }

seconds keepalive_for(Duration patience) {
  return std::clamp(std::chrono::ceil<seconds>(patience), seconds(5), seconds(60));
}

mqtt::message to_paho(const Mqtt::Message& message) {
  return {message.topic, message.payload, at_least_once, message.retained};
}

/// What a broker states in its CONNACK. Paho keeps to none of these by itself.
struct Limits {
  std::size_t packet_bytes = Mqtt::max_message_bytes;
  int qos = at_least_once;
  bool retains = true;
  bool has_wildcards = true;
  Duration keepalive = Duration::max();

  static Limits in(const mqtt::properties& stated) {
    using enum mqtt::property::code;
    const auto read = [&]<class T>(mqtt::property::code code, T otherwise) {
      return stated.contains(code) ? mqtt::get<T>(stated, code) : otherwise;
    };
    const std::uint16_t keepalive_s = read(SERVER_KEEP_ALIVE, std::uint16_t{0});
    return {
        std::min<std::size_t>(read(MAXIMUM_PACKET_SIZE, std::uint32_t{UINT32_MAX}), Mqtt::max_message_bytes),
        read(MAXIMUM_QOS, std::uint8_t{at_least_once}), read(RETAIN_AVAILABLE, std::uint8_t{1}) != 0,
        read(WILDCARD_SUBSCRIPTION_AVAILABLE, std::uint8_t{1}) != 0,
        keepalive_s == 0 ? Duration::max() : seconds(keepalive_s)};
  }

  [[nodiscard]] std::optional<std::string> shortfall() const {
    if (qos < at_least_once) return "its limit is QoS 0, and fedring needs QoS 1";
    if (!has_wildcards) return "its limit is subscriptions without wildcards, and fedring needs those";
    if (packet_bytes >= least_packet_limit) return std::nullopt;
    return fmt::format("its limit for a packet is {} bytes, and fedring needs at least {}", packet_bytes,
                       least_packet_limit);
  }
};

/// Counts the broker's answers. A refusal shows as well as a consent that both directions work.
class Answers final : public mqtt::iaction_listener {
 public:
  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  void on_success(const mqtt::token& /*token*/) override { ++count_; }
  void on_failure(const mqtt::token& /*token*/) override { ++count_; }

  std::atomic<std::uint64_t> count_ = 0;
};

}  // namespace

// Paho calls back on a thread that all clients of a process share and that also sends their keepalives, so
// every callback only posts to the loop.
class Mqtt::Client final : public mqtt::iaction_listener {
 public:
  Client(Loop& loop, Options options, Handlers handlers)
      : loop_(loop),
        options_(std::move(options)),
        handlers_(std::move(handlers)),
        redial_(loop),
        checks_(loop),
        conduit_(options_.network, keepalive_for(options_.patience)),
        paho_("tcp://" + conduit_.address().text(), "fedring-" + options_.name + "-" + random_word(),
              mqtt::create_options(MQTTVERSION_5, most_queued), nullptr) {}

  void start(std::weak_ptr<Client> self) {
    self_ = std::move(self);
    paho_.set_connection_lost_handler(
        [this](const std::string&) { post([this] { lost({Fault::Step::use, "the connection closed"}); }); });
    // For a DISCONNECT packet Paho calls this one alone.
    paho_.set_disconnected_handler([this](const mqtt::properties&, mqtt::ReasonCode reason) {
      post([this, reason] {
        lost({Fault::Step::use, "it has disconnected: " + mqtt::exception::reason_code_str(reason)});
      });
    });
    paho_.set_message_callback([this](const mqtt::const_message_ptr& received) {
      if (received->get_payload().empty()) return;
      post([this, message = Message{received->get_topic(), received->to_string(), received->is_retained()}] {
        has_small_message_ = has_small_message_ || message.payload.size() < small_message_bytes;
        try {
          handlers_.message(message);
        } catch (const Garbled& error) {
          log::warning("dropped a message on {}: {}", quote(message.topic), error.what());
        }
      });
    });
    checks_.every(silence_check_period(options_.patience), [this] { check_silence(); });
    connect();
  }

  [[nodiscard]] std::size_t largest_packet() const { return limits_.packet_bytes; }

  void publish(const Message& message) {
    if (!paho_.is_connected()) return;
    warn_if_denied();
    try {
      const auto packet = std::make_shared<mqtt::message>(to_paho(message));
      packet->set_retained(message.retained && limits_.retains);
      last_published_ = paho_.publish(packet, nullptr, answers_);
      if (!large_published_ && message.payload.size() >= small_message_bytes)
        large_published_ = last_published_;
    } catch (const mqtt::exception& error) {
      log::warning("cannot publish on {}: {}", message.topic, error.what());
    }
  }

  bool may_publish(const std::string& topic) {
    try {
      return paho_.publish(topic, "", 0, at_least_once, false)->wait_for(keepalive_for(options_.patience));
    } catch (const mqtt::exception&) {
      return false;
    }
  }

  void close() noexcept {
    try {
      if (!paho_.is_connected()) return;
      if (last_published_ && !last_published_->wait_for(goodbye_time)) return;
      goodbye_ = paho_.disconnect();
      goodbye_->wait_for(goodbye_time);
      conduit_.drain(goodbye_time);
    } catch (const mqtt::exception& error) {
      log::write(log::Level::warning, error.what());  // The will says goodbye instead.
    }
  }

 private:
  void post(Callback callback) {
    loop_.post([self = self_, callback = std::move(callback)] {
      if (const auto alive = self.lock()) callback();
    });
  }

  // Other clients' messages keep coming when only the way to the broker is silent, so it is the answers that
  // count. An answer may wait behind a large message on a slow link, so the bytes of such a message count
  // too.
  void check_silence() {
    const bool has_bytes =
        std::exchange(bytes_received_, conduit_.bytes_received()) != conduit_.bytes_received();
    if (!std::exchange(has_small_message_, false) && has_bytes) silence_.reset();
    if (!conduit_.is_in_use() || (handlers_.failed && !was_up_)) return silence_.reset();
    const Duration silent = silence_.check(answers_.count(), silence_check_period(options_.patience));
    if (large_published_ && large_published_->is_complete()) {
      if (up_) patience_with_large_ = options_.patience;
      large_published_.reset();
    }
    if (const Duration limit = longest_silence(); silent >= limit) {
      if (std::exchange(large_published_, nullptr)) patience_with_large_ *= 2;
      slow_handshakes_ += up_ ? 0 : 1;
      const std::string cause =
          fmt::format("it was silent for {:g} s", std::chrono::duration<double>(limit).count());
      if (up_) log::warning("dialling the broker at {} again, as {}", options_.network.broker().url(), cause);
      conduit_.cut({Fault::Step::reach, cause});
    } else if (up_ && silent >= std::min(options_.patience, limits_.keepalive) / 4 &&
               std::exchange(probed_at_, answers_.count()) != answers_.count()) {
      probe();
    }
  }

  // A broker that is far away may need longer for a handshake, and a slow link for a large message.
  [[nodiscard]] Duration longest_silence() const {
    if (!up_) return (1 + slow_handshakes_) * options_.patience + longest_redial;
    return large_published_ ? patience_with_large_ : options_.patience;
  }

  // Paho pings too rarely. Every broker answers an UNSUBSCRIBE, whatever its ACL.
  void probe() {
    try {
      paho_.unsubscribe(probe_filter, nullptr, answers_);
    } catch (const mqtt::exception& error) {
      log::warning("cannot probe the broker: {}", error.what());
    }
  }

  // Of the last message, if the broker has answered by now. Heartbeats are far enough apart for that.
  void warn_if_denied() {
    try {
      if (last_published_) last_published_->try_wait();
    } catch (const mqtt::exception& error) {
      if (error.get_reason_code() != mqtt::ReasonCode::NOT_AUTHORIZED || std::exchange(denied_, true)) return;
      log::warning(
          "the broker's ACL does not let this process publish on {}; if its kit is new, send the broker "
          "SIGHUP",
          last_published_->get_message()->get_topic());
    }
  }

  void connect() {
    const seconds patience = keepalive_for(options_.patience);
    mqtt::connect_options options;
    options.set_mqtt_version(MQTTVERSION_5);
    options.set_clean_start(true);
    options.set_keep_alive_interval(patience);
    options.set_connect_timeout(patience + seconds(1));  // The conduit gives up first, and knows why.
    if (paho_wants_a_proxy()) options.set_http_proxy(conduit_.address().text());
    if (const job::Login& login = options_.network.broker().login; !login.user.empty()) {
      options.set_user_name(login.user);
      if (!login.password.empty()) options.set_password(login.password);
    }
    options.set_max_inflight(most_queued);
    options.set_properties({{mqtt::property::MAXIMUM_PACKET_SIZE, static_cast<int>(max_message_bytes)}});
    if (options_.will) options.set_will_message(to_paho(*options_.will));
    try {
      paho_.connect(options, nullptr, *this);  // The copy points at the properties of `options`.
    } catch (const mqtt::exception& error) {
      lost({Fault::Step::use, error.what()});
    }
  }

  void on_success(const mqtt::token& token) override {
    if (token.get_type() == mqtt::token::Type::CONNECT) {
      return post([this, limits = Limits::in(token.get_connect_response().get_properties())] {
        limits_ = limits;
        subscribe();
      });
    }
    post([this] {
      if (--subscribing_ == 0) established();
    });
  }

  void on_failure(const mqtt::token& token) override {
    using enum mqtt::ReasonCode;
    const auto reason = static_cast<mqtt::ReasonCode>(std::max<int>(token.get_return_code(), 0));
    Fault fault{Fault::Step::login, "it does not answer in MQTT 5"};
    if (!options_.network.broker().tls) fault.cause += " (if it wants TLS, write mqtts://)";
    if (token.get_type() == mqtt::token::Type::SUBSCRIBE && token.get_reason_code() >= UNSPECIFIED_ERROR &&
        token.get_reason_code() != MQTTPP_V3_CODE) {
      fault = {Fault::Step::login,
               fmt::format("it refuses the subscription to {}: {}", (*token.get_topics())[0],
                           mqtt::exception::reason_code_str(token.get_reason_code())),
               true};
    } else if (reason == BAD_USER_NAME_OR_PASSWORD || reason == NOT_AUTHORIZED) {
      fault = {Fault::Step::login, "it does not accept this user name and password", true};
    } else if (reason == QOS_NOT_SUPPORTED) {  // For the will.
      fault = {Fault::Step::login, Limits{.qos = at_most_once}.shortfall().value(), true};
    } else if (reason >= UNSPECIFIED_ERROR) {
      fault.cause = mqtt::exception::reason_code_str(reason);
    }
    post([this, fault] { lost(fault); });
  }

  void subscribe() {
    if (const auto shortfall = limits_.shortfall()) return lost({Fault::Step::login, *shortfall, true});
    subscribing_ = options_.subscriptions.size();
    if (subscribing_ == 0) return established();
    try {
      for (const std::string& topic : options_.subscriptions)
        paho_.subscribe(topic, topic == options_.chatter ? at_most_once : at_least_once, nullptr, *this);
    } catch (const mqtt::exception& error) {
      lost({Fault::Step::use, error.what()});
    }
  }

  void established() {
    if (std::exchange(was_up_, true) || failures_ > quiet_failures)
      log::info("reached the broker at {}", options_.network.broker().url());
    failures_ = slow_handshakes_ = 0;
    probed_at_.reset();
    silence_.reset();
    logged_.clear();
    up_ = true;
    handlers_.up();
  }

  // A refusal that comes later may be cured by a new kit, which is taken up without a restart.
  void lost(Fault fault) {
    if (const Fault outer = conduit_.take_fault(); outer && !fault.refusal && outer.step < Fault::Step::use)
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
    large_published_.reset();
    redial_.after(std::min(redial_step * failures_, longest_redial),
                  [this] { paho_.is_connected() ? subscribe() : connect(); });
    if (std::exchange(up_, false)) handlers_.down();
  }

  static constexpr std::int64_t quiet_failures = 3;  // A broker that is just starting is not worth a warning.

  Loop& loop_;
  Options options_;
  Handlers handlers_;
  std::weak_ptr<Client> self_;
  Timer redial_;
  bool up_ = false;
  bool was_up_ = false;
  bool denied_ = false;
  std::int64_t failures_ = 0;
  std::string logged_;
  std::size_t subscribing_ = 0;
  Limits limits_;

  Timer checks_;
  Silence silence_;
  Answers answers_;
  std::optional<std::uint64_t> probed_at_;  // The count of answers then.
  std::uint64_t bytes_received_ = 0;        // At the last check.
  bool has_small_message_ = false;          // Since then.
  std::int64_t slow_handshakes_ = 0;
  Duration patience_with_large_ = options_.patience;

  Conduit conduit_;
  mqtt::delivery_token_ptr last_published_;
  mqtt::delivery_token_ptr large_published_;  // The oldest large message that may be unanswered.
  mqtt::token_ptr goodbye_;
  mqtt::async_client paho_;  // After all that its thread uses, so it is destroyed before them.
};

Mqtt::Mqtt(Loop& loop, Options options, Handlers handlers)
    : client_(std::make_shared<Client>(loop, std::move(options), std::move(handlers))) {
  client_->start(client_);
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
