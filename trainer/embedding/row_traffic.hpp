// Moves keys, rows and their gradients over the collective of one view. Each operation is one all-to-all, and
// a lookup is two. It lives on the protocol's thread, and calls back only while it lasts.
#pragma once

#include "channels/collective/collective.hpp"
#include "trainer/embedding/embedding_shard.hpp"

namespace fedring::trainer {

class RowTraffic {
 public:
  using Shared = std::shared_ptr<const table::Bundle>;
  using Done = std::function<void(const Shared&)>;
  using Broke = std::function<void(const channels::Outcome::Failure&)>;

  RowTraffic(channels::Loop& loop, EmbeddingShard& embedding_shard, channels::Collective& collective,
             const roles::trainer::FormRing& form, Broke broke);

  /// It is given null if this member has not asked, or the aggregator has not answered.
  void look_up(const Shared& request, const roles::BaseVersion& base_version, const Done& done);
  /// Leaves each owner the weighted sum for its rows. `gradient` may be null.
  void send_gradient(const Shared& gradient, double weight, const channels::Callback& done);
  /// The same, except that every member is given the whole sum.
  void sum_gradient(const Shared& gradient, double weight, const Done& done);
  void share(const roles::trainer::ShareRows& share, const channels::Callback& done);
  /// The committer is given the changed rows of the tables that are not local.
  void gather(const roles::trainer::GatherRows& gather, const Done& done);

 private:
  using Bundles = std::vector<table::Bundle>;  // By rank.

  /// `make` and `take` are work for the stockroom, on about that many rows. They may outlive this object.
  struct Trade {
    table::Content content = table::Content::keys;
    std::size_t rows = 0;
    std::function<Bundles()> make;
    std::function<void(Bundles)> take;
  };

  void trade(Trade trade, const channels::Callback& done);
  void receive(Trade trade, std::vector<tensor::Buffer> parcels, const std::shared_ptr<Bundles>& own,
               const channels::Callback& done);
  void after(const channels::Handle& handle, std::function<void(const channels::Outcome&)> next);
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
  Broke broke_;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
