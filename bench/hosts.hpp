// Hosts on one switch, made of network namespaces. They have no names, so they end with this process.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "orchestrator/child.hpp"

namespace fedring::bench {

class Hosts {
 public:
  static constexpr const char* hub = "10.77.0.1";

  struct Host {
    std::string address;
    std::vector<std::string> enter;  ///< What to put before a command to run it there.
  };

  /// Moves this thread, and what it starts from now on, to the switch. Throws RunError without the privilege.
  Hosts();
  Hosts(Hosts&&) = delete;
  ~Hosts();

  /// Its link carries that much TCP payload in each direction.
  Host add(double bytes_per_s);

 private:
  int home_;
  std::filesystem::path log_;
  std::list<orchestrator::Child> keepers_;
};

}  // namespace fedring::bench
