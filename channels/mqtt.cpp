#include "channels/mqtt.hpp"

#include <fmt/core.h>
#include <mqtt/async_client.h>

#include "channels/conduit.hpp"
#include "channels/random_word.hpp"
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
        conduit_(options_.network, keepalive_for(options_.patience)),
        paho_("tcp://" + conduit_.address().text(), "fedring-" + options_.name + "-" + random_word(),
              mqtt::create_options(MQTTVERSION_5, most_queued), nullptr) {}

  void start(std::weak_ptr<Client> self) {
    self_ = std::move(self);
    paho_.set_connection_lost_handler(
        [this](const std::string&) { post([this] { lost({Fault::Step::use, "the connection closed"}); }); });
    paho_.set_message_callback([this](const mqtt::const_message_ptr& received) {
      if (received->get_payload().empty()) return;
      post([this, message = Message{received->get_topic(), received->to_string(), received->is_retained()}] {
        try {
          handlers_.message(message);
        } catch (const Garbled& error) {
          log::warning("dropped a message on {}: {}", quote(message.topic), error.what());
        }
      });
    });
    connect();
  }

  void publish(const Message& message) {
    if (!paho_.is_connected()) return;
    if (message.payload.size() + message.topic.size() + room_for_header > max_message_bytes)
      return log::warning("cannot publish on {}: {} bytes are too many", message.topic,
                          message.payload.size());
    warn_if_denied();
    try {
      last_published_ = paho_.publish(std::make_shared<mqtt::message>(to_paho(message)));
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
    if (token.get_type() == mqtt::token::Type::CONNECT) return post([this] { subscribe(); });
    post([this] {
      if (--subscribing_ == 0) established();
    });
  }

  void on_failure(const mqtt::token& token) override {
    using enum mqtt::ReasonCode;
    const auto reason = static_cast<mqtt::ReasonCode>(std::max<int>(token.get_return_code(), 0));
    Fault fault{Fault::Step::login, "it does not answer in MQTT 5"};
    if (!options_.network.broker().tls) fault.cause += " (if it wants TLS, write mqtts://)";
    if (reason == BAD_USER_NAME_OR_PASSWORD || reason == NOT_AUTHORIZED) {
      fault = {Fault::Step::login, "it does not accept this user name and password", true};
    } else if (reason >= UNSPECIFIED_ERROR) {
      fault.cause = mqtt::exception::reason_code_str(reason);
    }
    post([this, fault] { lost(fault); });
  }

  void subscribe() {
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
    failures_ = 0;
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
  Conduit conduit_;
  mqtt::delivery_token_ptr last_published_;
  mqtt::token_ptr goodbye_;
  mqtt::async_client paho_;  // After all that its thread uses, so it is destroyed before them.
};

Mqtt::Mqtt(Loop& loop, Options options, Handlers handlers)
    : client_(std::make_shared<Client>(loop, std::move(options), std::move(handlers))) {
  client_->start(client_);
}

Mqtt::~Mqtt() { client_->close(); }

void Mqtt::publish(const Message& message) { client_->publish(message); }

bool Mqtt::may_publish(const std::string& topic) { return client_->may_publish(topic); }

}  // namespace fedring::channels
