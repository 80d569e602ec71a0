// A broker that keeps nothing across a restart, sends wills, and can be told to mistreat messages.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "job/tier.hpp"
#include "orchestrator/simulation/world/network.hpp"
#include "roles/aggregator/io.hpp"

namespace fedring::simulation {

using Publication = std::variant<roles::TrainerHeartbeat, roles::aggregator::Notify>;

class Broker {
 public:
  /// How messages are treated for a time.
  enum class Habit : std::uint8_t { loses, repeats, delays };

  /// A process's connection, which dials again until it is destroyed.
  class Client {
   public:
    struct Handlers {
      std::function<void(bool up)> connection;
      std::function<void(const Publication&)> message;
    };

    /// A trainer hears its inbox and beacons. An aggregator hears presence too, and the root has no id.
    Client(Broker& broker, ProcessRef process, std::optional<roles::TrainerId> id,
           std::optional<Publication> will, Handlers handlers);
    Client(Client&&) = delete;

    void publish(Publication publication) const;
    void withdraw_will() const;

   private:
    void dial();

    Broker& broker_;
    ProcessRef process_;
    std::optional<roles::TrainerId> id_;
    std::optional<Publication> will_;
    Handlers handlers_;
    std::optional<Socket> socket_;
    std::uint64_t session_ = 0;
    bool up_ = false;

    friend class Broker;
  };

  Broker(const job::Job& job, World& world, Network& network) : job_(job), world_(world), network_(network) {}

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  void start() { process_ = std::make_shared<Process>(Process{"broker"}); }
  /// On an orderly shutdown Mosquitto sends every will, though the clients are alive.
  void stop(bool orderly);
  void take_habit(Habit habit, Duration time, Duration longest_delay);

 private:
  struct Session {
    Socket socket;
    Client* client;  // Used only in callbacks that run in the client's own process.
    std::optional<roles::TrainerId> id;
    std::optional<Publication> will;
  };

  void end_session(std::uint64_t number);
  void route(const Publication& publication);
  void forward(std::uint64_t number, const std::shared_ptr<const Publication>& publication);

  const job::Job& job_;
  World& world_;
  Network& network_;
  ProcessRef process_ = std::make_shared<Process>(Process{"broker", false});
  std::map<std::uint64_t, Session> sessions_;
  std::multimap<std::optional<roles::TrainerId>, std::uint64_t> subscribers_;
  std::uint64_t last_session_ = 0;
  std::map<Habit, Time> habits_;  // Until when.
  Duration longest_delay_{};
};

}  // namespace fedring::simulation
