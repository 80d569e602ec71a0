// Hosts on one switch, made of network namespaces. The namespaces have no names, so they end with this
// process.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "bench/programs/delay_line.hpp"
#include "orchestrator/run/child.hpp"

namespace fedring::bench {

class Hosts {
 public:
  static constexpr const char* hub = "10.77.0.1";

  struct Wire {
    double bytes_per_s;  ///< Of TCP payload, in each direction.
    channels::Duration round_trip{};
    std::string congestion_control;  ///< For both ends. Empty for the machine's default.
  };

  struct Host {
    std::string address;
    std::string keeper;  ///< The id of the process that keeps its namespace.
    std::string port;    ///< The switch's end of its wire.

    /// The command that runs `command` on this host.
    [[nodiscard]] std::vector<std::string> inside(std::vector<std::string> command = {}) const;
    /// Calls `work` with this thread in the host's namespace. Sockets that `work` opens stay in that
    /// namespace.
    void visit(const std::function<void()>& work) const;
  };

  /// Moves this thread, and what it starts from now on, to the switch. Throws RunError without the privilege.
  Hosts();
  Hosts(Hosts&&) = delete;
  ~Hosts();

  Host add(const Wire& wire);
  /// Changes the rate of the host's wire.
  void reshape(const Host& host, const Wire& wire) const;

 private:
  channels::Descriptor home_;
  std::filesystem::path log_;
  std::list<orchestrator::Child> keepers_;
  std::list<DelayLine> delays_;
};

}  // namespace fedring::bench
