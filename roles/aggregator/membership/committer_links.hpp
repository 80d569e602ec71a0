// Tracks which connection is each ring's uplink, and expels a committer that cannot keep a connection.
#pragma once

#include "roles/aggregator/membership/channel_manager.hpp"

namespace fedring::roles::aggregator {

class CommitterLinks {
 public:
  struct Uplink {
    LinkId link;
    Hello hello;
  };

  CommitterLinks(const job::Job& job, ChannelManager& members, Actions& actions)
      : job_(job), members_(members), actions_(actions) {}

  /// Makes `link` the uplink of the sender's ring, and returns that ring. Hangs up instead if the sender is
  /// no committer, or if the ring has a newer link.
  std::optional<RingId> greet(LinkId link, const Hello& hello);
  /// The ring's committer has dialled during `round`, and has a transfer to make.
  void note_redial(const RingId& ring, Round round, Time now);
  void note_commit(const RingId& ring) { redials_.erase(ring); }
  void lose(LinkId link);
  void hang_up(const RingId& ring);
  void hang_up_on_former_committers();
  /// Expels the committers that have long had no uplink. `addresses` are the shards', for the message.
  void expel_unreachable(Time now, const std::vector<std::string>& addresses);

  [[nodiscard]] const std::map<RingId, Uplink>& all() const { return uplinks_; }
  [[nodiscard]] std::optional<RingId> ring_on(LinkId link) const;
  /// Whether the ring's transfers make progress from one connection to the next.
  [[nodiscard]] bool progresses(const RingId& ring) const;

 private:
  /// Where a ring's transfers stood when its committer last dialled, and how often it has dialled without
  /// getting further.
  struct Redials {
    std::tuple<Round, BaseVersion, std::uint64_t> transfer_state;
    int without_progress = 0;
  };

  const job::Job& job_;
  ChannelManager& members_;
  Actions& actions_;
  std::map<RingId, Uplink> uplinks_;
  std::map<TrainerId, Time> unlinked_since_;
  std::map<RingId, Redials> redials_;
};

}  // namespace fedring::roles::aggregator
