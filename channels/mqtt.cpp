#include "channels/mqtt.hpp"

#include <fmt/core.h>
#include <mqtt/async_client.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <filesystem>

#include "channels/forks.hpp"
#include "channels/random_word.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::channels {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int at_least_once = 1;
constexpr int most_queued = 60'000;  // Paho's default of 100 applies while connected too.
constexpr Duration redial_step = milliseconds(50);
constexpr Duration longest_redial = milliseconds(500);
constexpr milliseconds goodbye_time(1000);

/// Paho does not show its socket, so it is looked for. Without TCP_NODELAY a round trip takes 88 ms.
void tune_socket(std::uint16_t broker_port) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    sockaddr_in6 peer{};  // Both families have their port in the same place.
    socklen_t size = sizeof peer;
    if (::getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) != 0) continue;
    if ((peer.sin6_family == AF_INET || peer.sin6_family == AF_INET6) &&
        ntohs(peer.sin6_port) == broker_port) {
      const int on = 1;
      ::setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      keep_from_children(descriptor);
    }
  }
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
        paho_("tcp://" + options_.broker.text(), "fedring-" + options_.name + "-" + random_word(),
              mqtt::create_options(MQTTVERSION_5, most_queued), nullptr) {}

  void start(std::weak_ptr<Client> self) {
    self_ = std::move(self);
    paho_.set_connection_lost_handler(
        [this](const std::string&) { post([this] { lost("the connection closed"); }); });
    paho_.set_message_callback([this](const mqtt::const_message_ptr& received) {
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
    try {
      last_published_ = paho_.publish(std::make_shared<mqtt::message>(to_paho(message)));
    } catch (const mqtt::exception& error) {
      log::warning("cannot publish on {}: {}", message.topic, error.what());
    }
  }

  void close() noexcept {
    try {
      if (!paho_.is_connected()) return;
      if (last_published_ && !last_published_->wait_for(goodbye_time)) return;
      paho_.disconnect()->wait_for(goodbye_time);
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

  void connect() {
    const auto patience = std::clamp(std::chrono::ceil<seconds>(options_.patience), seconds(5), seconds(60));
    mqtt::connect_options options;
    options.set_mqtt_version(MQTTVERSION_5);
    options.set_clean_start(true);
    options.set_keep_alive_interval(patience);
    options.set_connect_timeout(patience);
    options.set_max_inflight(most_queued);
    options.set_properties({{mqtt::property::MAXIMUM_PACKET_SIZE, static_cast<int>(max_message_bytes)}});
    if (options_.will) options.set_will_message(to_paho(*options_.will));
    try {
      paho_.connect(options, nullptr, *this);  // The copy points at the properties of `options`.
    } catch (const mqtt::exception& error) {
      lost(error.what());
    }
  }

  void on_success(const mqtt::token& token) override {
    if (token.get_type() == mqtt::token::Type::CONNECT) return post([this] { subscribe(); });
    post([this] {
      if (--subscribing_ == 0) established();
    });
  }

  void on_failure(const mqtt::token& token) override {
    const auto reason = token.get_reason_code();
    const bool refused =
        reason >= mqtt::ReasonCode::UNSPECIFIED_ERROR && reason != mqtt::ReasonCode::MQTTPP_V3_CODE;
    post([this, cause = refused ? mqtt::exception::reason_code_str(reason) : "nothing answers there"] {
      lost(cause);
    });
  }

  void subscribe() {
    tune_socket(options_.broker.port);
    subscribing_ = options_.subscriptions.size();
    if (subscribing_ == 0) return established();
    try {
      for (const std::string& topic : options_.subscriptions)
        paho_.subscribe(topic, at_least_once, nullptr, *this);
    } catch (const mqtt::exception& error) {
      lost(error.what());
    }
  }

  void established() {
    if (std::exchange(was_up_, true) || failures_ > quiet_failures)
      log::info("reached the broker at {}", job::broker_url(options_.broker));
    failures_ = 0;
    up_ = true;
    handlers_.up();
  }

  void lost(const std::string& cause) {
    if (failures_++ == quiet_failures) {
      log::warning("cannot reach the broker at {}: {}; still trying", job::broker_url(options_.broker),
                   cause);
    }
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
  std::int64_t failures_ = 0;
  std::size_t subscribing_ = 0;
  mqtt::async_client paho_;  // After all that its callbacks use, so it is destroyed before them.
  mqtt::delivery_token_ptr last_published_;
};

Mqtt::Mqtt(Loop& loop, Options options, Handlers handlers)
    : client_(std::make_shared<Client>(loop, std::move(options), std::move(handlers))) {
  client_->start(client_);
}

Mqtt::~Mqtt() { client_->close(); }

void Mqtt::publish(const Message& message) { client_->publish(message); }

}  // namespace fedring::channels
