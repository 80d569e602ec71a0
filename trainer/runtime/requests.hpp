// Sends a trainer's requests to the root aggregator, and repeats them until the replies come.
// roles/protocol/requests.hpp describes both. It runs on the thread of its connection's loop.
#pragma once

#include <functional>

#include "channels/mqtt/mqtt.hpp"
#include "roles/protocol/topics.hpp"
#include "roles/secure/party.hpp"
#include "trainer/runtime/setup.hpp"
#include "uplink/audit.hpp"
#include "uplink/primitives.hpp"
#include "uplink/release_file.hpp"
#include "uplink/state_keeper.hpp"

namespace fedring::trainer {

class Requests {
 public:
  struct Handlers {
    /// If this is set, it gets the configuration of each incarnation of the root.
    std::function<void(const roles::RunConfig&)> config;
    std::function<void(const roles::SumReply&)> sum;
  };

  /// `setup` and `mqtt` must outlive this object.
  Requests(const Setup& setup, channels::Mqtt& mqtt, Handlers handlers)
      : setup_(setup), mqtt_(mqtt), handlers_(std::move(handlers)) {}

  /// `audit` must outlive the sum.
  void begin_sum(roles::SumRequest sum, uplink::Audit& audit);
  /// Call this on connecting.
  void repeat();
  /// Throws InputError if the broker cannot carry a sum's arrays.
  void hear(const roles::Notice& notice);

 private:
  struct PendingSum {
    roles::SumRequest request;
    uplink::Audit* audit = nullptr;
    roles::Incarnation sent_to;
    std::optional<channels::Duration> sent_at;
    std::shared_ptr<roles::secure::Party> party;
    roles::RunId run;  // The party's. Once it has released its shares, the sum stays that run's.
    bool has_released = false;
  };

  [[nodiscard]] channels::Mqtt::Message message_of(const roles::Request& request) const;
  void send_arrays(PendingSum& sum);
  void answer(PendingSum& sum, const roles::secure::Request& step, roles::RunId run);
  void send(const roles::SumRequest& request);

  const Setup& setup_;
  channels::Mqtt& mqtt_;
  Handlers handlers_;
  roles::Incarnation root_;
  std::optional<roles::Incarnation> config_from_;
  uplink::OpenSslPrimitives primitives_;
  std::unique_ptr<roles::secure::Credentials> credentials_;  // From the first masked sum on.
  uplink::ReleaseFile releases_{uplink::state_folder(setup_.out, setup_.id).parent_path() / "sums.released"};
  std::optional<PendingSum> sum_;
};

}  // namespace fedring::trainer
