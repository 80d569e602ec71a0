// Which connection is each ring's uplink, and what becomes of a committer that cannot keep one.
#pragma once

#include "roles/aggregator/channel_manager.hpp"

namespace fedring::roles::aggregator {

class CommitterLinks {
 public:
  struct Uplink {
    LinkId link;
    Hello hello;
  };

  CommitterLinks(const job::Job& job, ChannelManager& members, Actions& actions)
      : job_(job), members_(members), actions_(actions) {}

  /// Makes it its ring's uplink, or else hangs up and gives nothing.
  std::optional<RingId> greet(LinkId link, const Hello& hello);
  /// For a committer that has dialled during that round, with a transfer to make.
  void note_redial(const RingId& ring, Round round, Time now);
  void note_commit(const RingId& ring) { redials_.erase(ring); }
  void lose(LinkId link);
  void hang_up(const RingId& ring);
  void hang_up_on_former_committers();
  /// Expels those that cannot reach `addresses`.
  void expel_unreachable(Time now, const std::vector<std::string>& addresses);

  [[nodiscard]] const std::map<RingId, Uplink>& all() const { return uplinks_; }
  [[nodiscard]] std::optional<RingId> ring_on(LinkId link) const;
  /// Whether its transfers get anywhere.
  [[nodiscard]] bool progresses(const RingId& ring) const;

 private:
  /// Where a ring's transfers stood when its committer last dialled, and how often it has dialled without
  /// getting further.
  struct Redials {
    std::tuple<Round, BaseVersion, std::uint64_t> place;
    int in_vain = 0;
  };

  const job::Job& job_;
  ChannelManager& members_;
  Actions& actions_;
  std::map<RingId, Uplink> uplinks_;
  std::map<TrainerId, Time> unlinked_since_;
  std::map<RingId, Redials> redials_;
};

}  // namespace fedring::roles::aggregator
