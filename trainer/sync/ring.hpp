// Carries out a trainer's ring operations on the collective of one view, and turns their outcomes into inputs
// for the state machine. Each `perform` ends by feeding one of `StatesExchanged`, `Transferred` and
// `RingBroke`. The driver makes a new `Ring` for each view, which cancels the operation of the old one. It
// lives on the protocol's thread.
#pragma once

#include <functional>

#include "trainer/embedding/row_traffic.hpp"
#include "trainer/model/formats.hpp"
#include "trainer/sync/gradients.hpp"

namespace fedring::trainer {

class Ring {
 public:
  /// What is passed by reference must outlive this object.
  Ring(channels::Loop& loop, const Formats& formats, uplink::ModelMemory& memory,
       uplink::Compressor& compressor, EmbeddingShard& embedding_shard, roles::trainer::FormRing form,
       std::unique_ptr<channels::Collective> collective, roles::trainer::Feed feed);
  Ring(Ring&&) = delete;

  void set_nccl_id(const std::string& id) { collective_->set_nccl_id(id); }
  void perform(const roles::trainer::ExchangeState& exchange_state);
  void perform(const roles::trainer::Broadcast& broadcast);
  void perform(const roles::trainer::Allreduce& allreduce);
  void perform(const roles::trainer::LookUp& lookup);
  void perform(const roles::trainer::ShareRows& share);
  void perform(const roles::trainer::GatherRows& gather);

 private:
  using Next = std::function<void(const channels::Outcome&)>;

  /// When the operation ends, reports its failure or calls `next`. It does neither once this object is
  /// destroyed.
  void after(const channels::Handle& handle, Next next);
  void fail(const channels::Outcome::Failure& failure);
  void share_delta(const roles::trainer::Broadcast& broadcast);
  void reduce(const roles::trainer::Allreduce& allreduce, const Filled& input);
  void share_model(roles::Rank source, const tensor::Weights& own);
  void share_parts(roles::Rank source, const tensor::Weights& own, const tensor::Frozen& frozen,
                   bool with_frozen);
  void hand_over(roles::trainer::Cargo cargo, const tensor::Buffer& sum, const roles::Payload& residual);
  /// Has the compressor make the ring's mean delta ready for the uplink, and gives the result to the machine.
  void prepare(const tensor::Buffer& mean, const roles::Payload& residual);
  [[nodiscard]] bool is(roles::Rank rank) const { return rank == form_.rank; }

  channels::Loop& loop_;
  const Formats& formats_;
  uplink::ModelMemory& memory_;
  uplink::Compressor& compressor_;
  roles::trainer::Feed feed_;
  roles::trainer::FormRing form_;
  std::unique_ptr<channels::Collective> collective_;
  const table::Schema& schema_;
  RowTraffic rows_;
  // If a round is one step: the sum of the row gradients, which goes with the delta that is being reduced.
  RowTraffic::Shared row_gradient_;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
