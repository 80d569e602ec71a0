// The broken links that members have reported, and how often each ring has been formed again because of one.
//
// Most broken rings are explained by a death, and are mended by the view that follows the death. So a fault
// is acted on only if no new view has come after a short delay.
#pragma once

#include <map>

#include "roles/protocol/messages.hpp"

namespace fedring::roles::aggregator {

class RingFaults {
 public:
  struct Report {
    RingId ring;
    TrainerId reporter;
    RingFault fault;
    int attempt = 0;  ///< Counts the related faults of this ring, from 1.
  };

  explicit RingFaults(Duration failure_timeout) : failure_timeout_(failure_timeout) {}

  void report(const RingId& ring, const TrainerId& reporter, const RingFault& fault, Time now);
  /// The ring has a new view, which may have mended the fault.
  void note_view(const RingId& ring);
  void note_commit(const RingId& ring);
  /// The ring's next fault counts as its first.
  void forget(const RingId& ring) { rings_.erase(ring); }
  void clear() { rings_.clear(); }

  /// The faults that no view has mended in time. Each is returned once.
  std::vector<Report> take_due(Time now);

 private:
  struct Ring {
    Report last;
    Time reported_at{};
    std::optional<Time> due;
    bool has_committed = false;  // Since that report.
  };

  Duration failure_timeout_;
  std::map<RingId, Ring> rings_;
};

}  // namespace fedring::roles::aggregator
