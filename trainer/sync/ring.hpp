// Carries out a trainer's ring operations on the collective of one view, and turns their outcomes into inputs
// for the state machine. Each `perform` ends by feeding one of `StatesExchanged`, `Transferred` and
// `RingBroke`. The driver makes a new `Ring` for each view, which cancels the operation of the old one. It
// lives on the protocol's thread.
#pragma once

#include <functional>

#include "trainer/embedding/row_traffic.hpp"
#include "trainer/group/sharded_site.hpp"
#include "trainer/model/local_model.hpp"
#include "trainer/sync/frozen_broadcast.hpp"
#include "uplink/encoder.hpp"

namespace fedring::trainer {

class Ring {
 public:
  /// The driver's parts that last from view to view.
  struct Parts {
    uplink::FrozenStore& frozen;
    uplink::Encoder& encoder;
    EmbeddingShard& embedding_shard;
    ShardedSite* sharded_site = nullptr;  ///< Null unless the model is sharded.
  };

  /// `model` and the `parts` must outlive this object.
  Ring(channels::Loop& loop, const LocalModel& model, const Parts& parts, roles::trainer::FormRing form,
       std::unique_ptr<channels::Collective> collective, roles::trainer::Feed feed);
  Ring(Ring&&) = delete;

  void set_nccl_id(const std::string& id) { collective_->set_nccl_id(id); }
  void perform(const roles::trainer::ExchangeState& exchange_state);
  void perform(const roles::trainer::Broadcast<roles::ModelId>& broadcast);
  void perform(const roles::trainer::Broadcast<roles::UpdateId>& broadcast);
  void perform(const roles::trainer::Broadcast<roles::ResidualId>& broadcast);
  void perform(const roles::trainer::Broadcast<roles::StateId>& broadcast);
  void perform(const roles::trainer::ReduceUpdates& reduce);
  void perform(const roles::trainer::ReduceBuckets& reduce);
  void perform(const roles::trainer::LookUp& lookup);
  void perform(const roles::trainer::ShareRows& share);
  void perform(const roles::trainer::GatherRows& gather);

 private:
  /// Gives the machine the tensors when `last` is over, or soon if there is no operation.
  template <class Id>
  void finish(const std::optional<channels::Handle>& last, const Id& tensors);
  /// If a round is one step, gives every member the sum of the updates' row gradients.
  void with_row_gradients(const roles::UpdateId& own, double weight, const RowTraffic::Done& next);
  [[nodiscard]] bool is_alone_in(const roles::trainer::ReduceUpdates& reduce) const;
  void reduce_updates(const roles::trainer::ReduceUpdates& reduce);
  void reduce_values(const roles::trainer::ReduceUpdates& reduce, const RowTraffic::Shared& rows);
  void reduce_in_place(const roles::trainer::ReduceUpdates& reduce, const Formats::Sections& sections);
  /// Reduces each section into the buffer that `output_for` returns. Returns the last operation, which fails
  /// if an earlier one does.
  std::optional<channels::Handle> allreduce(
      const roles::trainer::ReduceUpdates& reduce, const Formats::Sections& sections,
      const std::function<tensor::Buffer(const tensor::Section&)>& output_for);
  void share_shards(const roles::trainer::Broadcast<roles::ModelId>& broadcast);
  void share_fragment(const roles::trainer::Broadcast<roles::ModelId>& broadcast);
  std::optional<channels::Handle> broadcast_fragment(const tensor::Buffer& values, std::uint64_t fragment,
                                                     roles::Rank source);
  tensor::Buffer room_for_result();
  tensor::Buffer take_copy() { return copies_.take(formats_.model.live.bytes()); }
  void reduce_buckets(const roles::trainer::ReduceBuckets& reduce);
  [[nodiscard]] bool is(roles::Rank rank) const { return rank == form_.rank; }

  channels::Loop& loop_;
  const Formats& formats_;
  tensor::Device& device_;
  tensor::Pool copies_;
  Parts parts_;
  std::uint64_t reductions_ = 0;  // In this view.
  roles::trainer::Feed feed_;
  roles::trainer::FormRing form_;
  std::unique_ptr<channels::Collective> collective_;
  const table::Schema& schema_;
  channels::Continuations continuations_;
  RowTraffic rows_;
  FrozenBroadcast frozen_;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
