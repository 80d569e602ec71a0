// A connection to an MQTT 5 broker that keeps dialling until it is closed. It publishes at QoS 1, keeps to
// the limits that the broker states, and dials again when the broker stops answering.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "channels/stream/network.hpp"
#include "diagnostics/error.hpp"

namespace fedring::channels {

class Mqtt {
 public:
  struct Message {
    std::string topic;
    std::string payload;
    /// When sent, the broker is to keep it. When received, it predates the subscription.
    bool retained = false;

    void require_live() const {
      if (retained) throw ProtocolError("it was retained, so it is not from a living process");
    }
  };

  struct Options {
    Network network;
    std::string name;  ///< Shown in the broker's log, with a random suffix so that no client evicts another.
    std::vector<std::string> subscriptions;
    std::optional<Message> will;
    Duration patience = std::chrono::seconds(10);  ///< How long the broker may take to answer.
    /// The one of `subscriptions` that is taken at QoS 0, as many senders repeat themselves on it. May be
    /// empty.
    std::string unacknowledged_subscription;
  };

  struct Handlers {
    Callback up;  ///< Connected and subscribed.
    Callback down;
    /// If this handler throws ProtocolError, the message is logged as dropped. It never gets empty messages,
    /// which only probe an ACL.
    std::function<void(const Message&)> message;
    /// Called for each attempt to connect that fails. Without this handler failures are logged, and a refusal
    /// of the very first connection is an InputError.
    std::function<void(const Fault&)> failed;
  };

  /// The broker does not forward larger messages to this client.
  static constexpr std::size_t max_message_bytes = std::size_t{4} << 20U;

  /// The handlers must not destroy this object.
  Mqtt(Loop& loop, Options options, Handlers handlers);
  /// Blocks for up to a second, to deliver what was published and to withdraw the will.
  ~Mqtt();
  Mqtt(Mqtt&&) = delete;

  /// The limit that the broker last stated, or `max_message_bytes` if that is less.
  [[nodiscard]] std::size_t largest_packet() const;
  [[nodiscard]] std::size_t largest_payload(const std::string& topic) const;
  /// Why the message cannot be published, if it is too large.
  [[nodiscard]] std::optional<std::string> excess_of(const Message& message) const;

  /// The message is dropped while there is no connection, and with a warning if it is too large.
  void publish(const Message& message);
  /// Publishes an empty message, and returns whether the broker allows that. Blocks until the broker answers,
  /// or for `patience` kept within 5 to 60 s.
  [[nodiscard]] bool may_publish(const std::string& topic);

 private:
  class Client;
  std::unique_ptr<Client> client_;
  std::set<std::string> oversized_;  // The topics that have had their warning.
};

}  // namespace fedring::channels
