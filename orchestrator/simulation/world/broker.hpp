// An MQTT broker that routes by topic, sends wills, keeps nothing across a restart, and can be told to
// mistreat messages.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <variant>

#include "orchestrator/simulation/world/network.hpp"
#include "roles/protocol/messages.hpp"
#include "roles/protocol/subscriptions.hpp"

namespace fedring::simulation {

struct Publication {
  std::string topic;
  std::variant<roles::TrainerHeartbeat, roles::Notice> message;
};

class Broker {
 public:
  /// What the broker does to half of the messages, for a time.
  enum class Mistreatment : std::uint8_t { loses, repeats, delays };

  /// A process's connection to the broker. The client dials again until it is destroyed.
  class Client {
   public:
    struct Handlers {
      std::function<void(bool up)> connection;
      std::function<void(const Publication&)> message;
    };

    Client(Broker& broker, ProcessRef process, roles::Subscriptions subscriptions,
           std::optional<Publication> will, Handlers handlers);
    Client(Client&&) = delete;

    void publish(Publication publication) const;
    void withdraw_will() const;

   private:
    void dial();

    Broker& broker_;
    ProcessRef process_;
    roles::Subscriptions subscriptions_;
    std::optional<Publication> will_;
    Handlers handlers_;
    std::optional<Socket> socket_;
    std::uint64_t session_ = 0;
    bool up_ = false;

    friend class Broker;
  };

  Broker(World& world, Network& network) : world_(world), network_(network) {}

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  void start() { process_ = std::make_shared<Process>(Process{"broker"}); }
  /// On an orderly shutdown Mosquitto sends every will, though the clients are alive.
  void stop(bool orderly);
  void mistreat(Mistreatment how, Duration time, Duration longest_delay);

 private:
  struct Session {
    Socket socket;
    Client* client;  // Used only in callbacks that run in the client's own process.
    roles::Subscriptions subscriptions;
    std::optional<Publication> will;
  };

  void end_session(std::uint64_t number);
  const std::vector<std::uint64_t>& subscribers_of(const std::string& topic);
  void route(const std::shared_ptr<const Publication>& publication);
  void forward(std::uint64_t number, const std::shared_ptr<const Publication>& publication);

  World& world_;
  Network& network_;
  ProcessRef process_ = std::make_shared<Process>(Process{"broker", false});
  std::map<std::uint64_t, Session> sessions_;
  std::unordered_map<std::string, std::vector<std::uint64_t>> subscribers_;  // A cache, by topic.
  std::uint64_t last_session_ = 0;
  std::map<Mistreatment, Time> mistreats_until_;
  Duration longest_delay_{};
};

}  // namespace fedring::simulation
