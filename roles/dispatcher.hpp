// Whom a shard sends which model. It knows nothing of membership: whoever has dialled is served. A committer
// keeps either all of its connections or none, so it is enough that the lead hangs up on those it does not
// want.
#pragma once

#include <map>

#include "roles/aggregator_io.hpp"

namespace fedring::roles::aggregator {

class Dispatcher {
 public:
  using Actions = std::vector<std::variant<Tell, HangUp>>;

  Actions greet(LinkId link, const Hello& hello);
  void lose(LinkId link) { links_.erase(link); }
  [[nodiscard]] Actions on(const Fold& fold) const;
  Actions on(const Turn& turn);

 private:
  [[nodiscard]] Tell offer(LinkId link, Hello& hello) const;

  std::map<LinkId, Hello> links_;
  Turn open_;
};

}  // namespace fedring::roles::aggregator
