// The collective for host memory: a ring of TCP connections, made anew for each view.
#pragma once

#include <list>
#include <vector>

#include "channels/collective/collective.hpp"
#include "channels/framing/port.hpp"

namespace fedring::channels {

/// A trainer's port for all the TCP rings that it forms. The port must outlive those rings.
class RingPort {
 public:
  RingPort(Loop& loop, const Port::Options& options);

  [[nodiscard]] job::Address address() const { return port_.address(); }

  /// Returns at once; operations wait for the connections. All rings that exist at a time must be of one
  /// view, and each must have a name of its own.
  std::unique_ptr<Collective> form(std::uint64_t view, const std::vector<job::Address>& members,
                                   std::size_t rank, const std::string& name = {});

  /// Passes on the callers whose greeting begins with `prefix`. They belong to no ring.
  void divert(std::string_view prefix, Port::Greeted greeted) {
    diverted_ = {std::string(prefix), std::move(greeted)};
  }

 private:
  class Ring;
  struct Caller {
    std::uint64_t view = 0;
    std::string greeting;  // The name of the caller's ring, and then its rank in that ring.
    Link link;
  };

  void pair_up();

  Loop& loop_;
  Port::Options options_;
  std::list<Caller> callers_;  // A neighbour may hear of a view first, and call early.
  std::vector<Ring*> rings_;
  std::optional<std::pair<std::string, Port::Greeted>> diverted_;
  Port port_;
};

}  // namespace fedring::channels
