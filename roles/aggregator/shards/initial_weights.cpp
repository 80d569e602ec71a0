#include "roles/aggregator/shards/initial_weights.hpp"

#include "roles/aggregator/watchdog.hpp"

namespace fedring::roles::aggregator {

void InitialWeightsFetcher::begin(Round round, Time now) {
  waiting_since_ = now;
  members_.admit(round, now, [](const RingId&) { return false; });
}

std::optional<UploadId> InitialWeightsFetcher::advance(Time now) {
  if (members_.views().size() < 2) waiting_since_ = now;  // No other ring could take the source's place.
  if (members_.views().empty()) return std::nullopt;
  const auto& [ring, view] = *members_.views().begin();
  const Member source = view.committing();
  UploadId upload{source.id, source.incarnation};

  if (const std::optional<UploadReceived> received = shards_.received(upload)) {
    if (received->finite) return upload;
    members_.refuse(source, true, "its initial weights hold NaN or Inf");
  } else if (gives_up_on_straggler(tier_, now - waiting_since_)) {
    waiting_since_ = now;
    members_.expel(source.id, "it did not send the initial weights in time", now);
  } else if (const auto uplink = links_.all().find(ring);
             uplink != links_.all().end() && uplink->second.link != asked_) {
    asked_ = uplink->second.link;
    actions_.emplace_back(Tell{asked_, InitialWeightsRequest{}});
  }
  return std::nullopt;
}

}  // namespace fedring::roles::aggregator
