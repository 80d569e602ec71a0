// Paho's asynchronous C client for MQTT 5, with callbacks that own their state.
//
// Every callback runs on a thread that all clients of a process share, and that also sends their keepalives.
// A request that cannot be queued throws RunError, and is not answered.
#pragma once

#include <list>
#include <mutex>

#include "channels/mqtt/mqtt.hpp"

namespace fedring::channels {

class Paho {
 public:
  enum class Qos : std::uint8_t { at_most_once, at_least_once };

  /// The reason codes of MQTT 5 that callers tell apart. Codes below `unspecified_error` are not refusals.
  enum class Reason : std::uint8_t {
    none = 0,
    unspecified_error = 0x80,
    bad_user_name_or_password = 0x86,
    not_authorized = 0x87,
    qos_not_supported = 0x9B,
  };
  /// Destroying a process's last client waits up to 0.2 s for Paho's threads to end. After this call they
  /// last as long as the process. A client that is made after all earlier ones are gone would then be slow to
  /// connect, and one in a forked child could not. So only a program that does neither calls it.
  static void keep_threads();

  static std::string text_of(Reason reason);

  /// What a broker states in its CONNACK. Paho keeps to none of these limits by itself.
  struct Limits {
    std::size_t packet_bytes = Mqtt::max_message_bytes;
    Qos qos = Qos::at_least_once;
    bool retains = true;
    bool has_wildcards = true;
    Duration keepalive = Duration::max();
  };

  struct Answer {
    bool succeeded = false;
    Reason reason = Reason::none;
    Limits limits;  ///< In the answer to `connect`.

    /// A failure that is not a refusal is a failure of the connection.
    [[nodiscard]] bool is_refusal() const { return reason >= Reason::unspecified_error; }
  };
  using Answered = std::function<void(const Answer&)>;

  struct Handlers {
    Callback closed;
    std::function<void(Reason)> disconnected;  ///< For a DISCONNECT packet, in place of `closed`.
    std::function<void(Mqtt::Message)> message;
  };

  struct Session {
    std::chrono::seconds keepalive;
    std::chrono::seconds connect_timeout;
    job::Login login;
    std::optional<Mqtt::Message> will;
  };

  /// `address` must speak plain TCP, and also accept an HTTP CONNECT.
  Paho(const job::Address& address, const std::string& client_id, Handlers handlers);
  Paho(Paho&&) = delete;
  ~Paho();

  [[nodiscard]] bool is_connected() const;

  void connect(const Session& session, Answered answered);
  void subscribe(const std::string& filter, Qos qos, Answered answered);
  void unsubscribe(const std::string& filter, Answered answered);
  /// Publishes at QoS 1.
  void publish(const Mqtt::Message& message, bool retained, Answered answered);
  void disconnect(Answered answered);

 private:
  struct Request {
    Paho* client;
    Answered answered;
    std::list<Request>::iterator place;

    void finish(const Answer& answer) const;
  };

  template <class Options, class Send>
  void request(Options options, Answered answered, Send send);
  Answered take(const Request& request);
  void finish_connecting(const Answer& answer);

  std::string address_;
  Handlers handlers_;
  std::mutex mutex_;
  std::list<Request> requests_;  // The requests that have had no answer.
  Answered connecting_;  // Not a Request, since Paho may answer a connect twice if it overlaps another.
  void* handle_ = nullptr;
};

}  // namespace fedring::channels
