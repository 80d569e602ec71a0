// Sends the aggregator's heartbeats, and tells them apart from those of a *rival*: another aggregator that
// serves the same job and realm on this broker.
#pragma once

#include <utility>

#include "job/tier.hpp"
#include "roles/aggregator/io.hpp"

namespace fedring::roles::aggregator {

class HeartbeatSender {
 public:
  enum class Sender : std::uint8_t {
    unrelated,
    self,
    weaker_rival,    ///< The rival has to give way to this aggregator.
    stronger_rival,  ///< This aggregator has to give way.
  };

  /// `actions` must outlive this object.
  HeartbeatSender(const job::Tier& tier, Incarnation incarnation, RunId run, std::string address,
                  Actions& actions)
      : heartbeat_{.incarnation = incarnation,
                   .run = run,
                   .address = std::move(address),
                   .settings = job::settings_of(tier.job()),
                   .failure_timeout = tier.job().failure_timeout,
                   .realm = tier.realm()},
        actions_(actions) {
    if (tier.is_root() && tier.job().has_programs())
      heartbeat_.offer = JobOffer{tier.job().federation_name()};
  }

  [[nodiscard]] const AggregatorHeartbeat& current() const { return heartbeat_; }
  /// What the broker is to say if it loses this aggregator.
  [[nodiscard]] AggregatorHeartbeat will() const;
  [[nodiscard]] bool is_due(Time now) const { return now >= due_; }

  /// A shard worker registers only when it hears a heartbeat, so heartbeats come often while a shard is
  /// missing.
  void broadcast(bool has_all_shards, Time now);
  /// Requires a job that is offered to the sites' agents. A new state makes a heartbeat due.
  void offer_as(JobOffer::State state) {
    if (std::exchange(heartbeat_.offer.value().state, state) != state) due_ = Time::min();
  }
  void send_to(const TrainerId& trainer) { actions_.emplace_back(Notify{trainer, heartbeat_}); }
  /// Broadcasts the last heartbeat.
  void say_goodbye(AggregatorHeartbeat::State state, const std::string& cause);

  [[nodiscard]] Sender sender_of(const AggregatorHeartbeat& other) const;
  /// Returns false if this is the rival that was noted last.
  bool note_rival(Incarnation rival) { return std::exchange(rival_, rival) != rival; }

 private:
  AggregatorHeartbeat heartbeat_;
  Actions& actions_;
  Time due_ = Time::min();
  Incarnation rival_;
};

}  // namespace fedring::roles::aggregator
