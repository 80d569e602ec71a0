// Follows a job through its broker alone.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "orchestrator/viewing/picture.hpp"
#include "roles/protocol/messages.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::orchestrator {

/// The broker keeps the snapshot of an aggregator that has died, and clocks differ. So only what is heard
/// live shows that there is one.
class Viewer {
 public:
  struct Handlers {
    channels::Callback subscribed = [] {};
    channels::Callback changed = [] {};  ///< For each snapshot and each new state.
  };

  /// An aggregator that started before `since`, in seconds of the calendar, is passed over.
  Viewer(channels::Loop& loop, const job::Job& job, const channels::Network& network, Handlers handlers,
         double since = 0);
  Viewer(Viewer&&) = delete;

  [[nodiscard]] const Picture& picture() const { return picture_; }
  /// Whether it has listened for long enough that the state is no guess.
  [[nodiscard]] bool is_sure() const;
  channels::Mqtt& broker() { return mqtt_; }

 private:
  void hear(const channels::Mqtt::Message& message);
  void hear(const roles::AggregatorHeartbeat& heartbeat);
  [[nodiscard]] Picture::State state() const;
  [[nodiscard]] channels::Duration quiet_for() const { return channels::steady_time() - heard_at_; }
  void review(bool has_news);

  roles::Topics topics_;
  std::string site_;  // Whose kit it has, or empty for the hub.
  Handlers handlers_;
  double since_;
  Picture picture_;
  bool connected_ = false;
  bool retained_ = false;                                  // The snapshot was.
  channels::Duration heard_at_ = channels::steady_time();  // Or when it last connected, or began.
  std::optional<bool> alive_;
  roles::Incarnation aggregator_;
  channels::Timer timer_;
  channels::Mqtt mqtt_;
};

}  // namespace fedring::orchestrator
