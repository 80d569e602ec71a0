// Whom a shard sends which model. It knows nothing of membership: whoever has dialled is served. A committer
// keeps either all of its connections or none, so it is enough that the lead hangs up on those it does not
// want. A realm that has more connections than it can have use for loses its oldest.
#pragma once

#include <map>
#include <set>

#include "roles/aggregator/io.hpp"

namespace fedring::roles::aggregator {

class Dispatcher {
 public:
  using Actions = std::vector<std::variant<Tell, HangUp>>;

  /// `job` must outlive it.
  explicit Dispatcher(const job::Job& job) : job_(job) {}

  Actions greet(LinkId link, const Hello& hello);
  void lose(LinkId link) { links_.erase(link); }
  Actions obey(const Order& order);

 private:
  [[nodiscard]] Actions on(const Aggregate& aggregate) const;
  void make_room(const TrainerId& newcomer, Actions& actions);
  Actions on(const BeginRound& turn);
  Actions on(const Invite& invite);
  [[nodiscard]] Tell offer(LinkId link, Hello& hello) const;

  const job::Job& job_;
  std::map<LinkId, Hello> links_;
  BeginRound open_;
  std::set<RingId> invited_;
};

}  // namespace fedring::roles::aggregator
