// Moves keys, rows and row gradients between the members of one view, over the view's collective.
//
// Each operation is an all-to-all, in which every member makes one bundle of rows for each rank. A lookup
// takes two: keys go to their owners, and values come back. For tables on the aggregator, the committer
// stands in for all owners: it merges the members' requests, and asks the aggregator once.
//
// It lives on the protocol's thread, and never calls back after it has been destroyed.
#pragma once

#include "channels/collective/continuations.hpp"
#include "trainer/embedding/embedding_shard.hpp"

namespace fedring::trainer {

class RowTraffic {
 public:
  using Shared = std::shared_ptr<const table::Bundle>;
  using Done = std::function<void(const Shared&)>;

  /// `continuations` must end together with this object.
  RowTraffic(channels::Loop& loop, EmbeddingShard& embedding_shard, channels::Collective& collective,
             const roles::trainer::FormRing& form, const channels::Continuations& continuations);

  /// `request` is null if this member only answers. `done` gets null in that case, and if the aggregator has
  /// not answered.
  void look_up(const Shared& request, const roles::BaseVersion& base_version, const Done& done);
  /// Leaves each owner with the weighted sum of the gradients for its rows. `gradient` may be null.
  void send_gradient(const Shared& gradient, double weight, const channels::Callback& done);
  /// The same, except that every member is given the whole sum.
  void sum_gradient(const Shared& gradient, double weight, const Done& done);
  /// Sends the rows that the committer has fetched to their owners, who store them.
  void share(const roles::trainer::ShareRows& share, const channels::Callback& done);
  /// Collects the round's changed rows at the committer, which saves those of local tables. The committer's
  /// `done` gets the rest.
  void gather(const roles::trainer::GatherRows& gather, const Done& done);

 private:
  using Bundles = std::vector<table::Bundle>;  // By rank.

  /// `make` returns the bundles to send, and `take` gets those that have arrived. Both run through
  /// `EmbeddingShard::run`, as work on about `rows` rows, and may outlive this object.
  struct AllToAll {
    table::Content content = table::Content::keys;
    std::size_t rows = 0;
    std::function<Bundles()> make;
    std::function<void(Bundles)> take;
  };

  void all_to_all(AllToAll operation, const channels::Callback& done);
  void receive(AllToAll operation, std::vector<tensor::Buffer> buffers, const std::shared_ptr<Bundles>& own,
               const channels::Callback& done);
  void answer_from_the_aggregator(const std::shared_ptr<Bundles>& requests,
                                  const roles::BaseVersion& base_version,
                                  const std::function<void(const std::function<Bundles()>&)>& next);

  channels::Loop& loop_;
  EmbeddingShard& embedding_shard_;
  const table::Schema& schema_ = embedding_shard_.schema();
  channels::Collective& collective_;
  std::size_t rank_;
  std::size_t size_;
  std::size_t committer_;
  const channels::Continuations& continuations_;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
