// A shard's tensors: the open round's model, the uploads, and the candidate version that is being made from
// them. The store carries out the coordinator's orders.
//
// The candidate's slices are aggregated in batches as they become due, and each batch is passed on at once.
// So aggregation and downloads overlap the uploads. A later order cancels a candidate that is unfinished.
//
// All calls are made on the loop's thread. The long work runs on the store's own threads.
#pragma once

#include <map>

#include "aggregator/rules/slice_aggregator.hpp"
#include "aggregator/shard/frozen_file.hpp"
#include "aggregator/shard/model_draft.hpp"
#include "aggregator/shard/tables.hpp"
#include "channels/framing/slice_link.hpp"
#include "roles/shard/model_versions.hpp"
#include "roles/shard/uploads.hpp"

namespace fedring::aggregator {

class Store {
 public:
  /// One version of the model.
  struct Model {
    roles::CandidateVersion candidate;
    ShardState shard_state;
    std::vector<const update::Slice*> ready;  ///< The live slices that have been made so far.
  };

  struct Handlers {
    std::function<void(roles::ShardReport)> report;
    /// Is given each batch of the candidate's slices as soon as the batch is made.
    std::function<void(const Model&, std::span<const update::Slice* const>)> aggregated;
  };

  Store(channels::Loop& loop, ShardId shard_id, Handlers handlers);
  Store(Store&&) = delete;

  void obey(const roles::Order& order);

  /// Empty until the tensors are known.
  [[nodiscard]] const update::Slicing& slicing() const { return slicing_; }
  [[nodiscard]] std::size_t live_tensors() const {
    return shard_layout_ ? shard_layout_->layout().live.entries().size() : 0;
  }
  [[nodiscard]] bool has_tables() const { return tables_.has_value(); }
  uplink::FrozenStore& frozen() { return frozen_; }
  /// The open round's model, or the candidate that is being made.
  [[nodiscard]] const Model& model(roles::CandidateVersion candidate) const { return models_.of(candidate); }

  /// Makes room for an upload. Throws ProtocolError if the sender's ring has used up its room.
  void expect(const roles::Hello& sender, const roles::AnnouncedUpload& announced) {
    if (shard_layout_) uploads_.expect(sender, announced);
  }
  /// Says where an arriving slice is to be stored. Empty if the slice is not wanted.
  std::optional<channels::SliceLink::Destination> land(const roles::UploadId& id, const update::Slice& slice,
                                                       bool is_encoded);
  /// Adds its embedding rows to an upload that is expected.
  void attach(const roles::UploadId& id, const Tables::Attachment& rows);
  /// Throws ProtocolError if there are no tables. A query gets no reply if it is malformed, or if the
  /// allowance that replies are charged to is overdrawn.
  void answer(const roles::Query& query, const Tables::Attachment& keys, const tensor::Allowance& allowance,
              std::function<void(const std::optional<Tables::Reply>&)> done);
  /// As `Uploads::greet`.
  roles::HelloReply greet(roles::Hello& sender) const { return uploads_.greet(sender); }

 private:
  /// This shard's part of an upload.
  struct Tensors {
    StagedCommit live;
    StagedCommit frozen;  // Only initial weights have any.
    roles::Arrivals arrivals;
    bool awaits_rows = false;
    Tables::Attachment rows;

    [[nodiscard]] bool is_whole() const { return arrivals.whole() && !awaits_rows; }
  };
  using Uploads = roles::shard::Uploads<Tensors>;
  using Upload = Uploads::Upload;
  struct Aggregation;

  void on(const roles::Prepare& prepare);
  void on(const roles::Load& load);
  void on(const roles::Aggregate& aggregate);
  void on(const roles::BeginRound& order);
  void on(const roles::Write& write);
  void on(const roles::Invite& /*the dispatcher handles it*/) {}
  void on(const roles::Shutdown& /*the process handles it*/) {}

  Tensors allocate(const roles::UploadId& id);
  void load_parent_model(const update::Model& model);
  void add_up_masked(const roles::Aggregate& aggregate);
  [[nodiscard]] AggregationPlan plan_of(const roles::Aggregate& order,
                                        std::span<const Uploads::Shared> uploads) const;
  void after_state_pass(channels::Callback next);
  void supersede(roles::CandidateVersion candidate);
  void aggregate_what_is_due();
  /// The draft of the checkpoint after that round. It is the same draft until that checkpoint is written.
  std::shared_ptr<ModelDraft> draft_after(roles::Round round);
  void write_ahead(const std::vector<const update::Slice*>& batch);
  void aggregate_rows_if_due();
  [[nodiscard]] roles::Digests read(const roles::Load& load, const ShardState& shard_state);

  ShardId shard_id_;
  const job::Job& job_ = shard_id_.tier.job();
  Handlers handlers_;
  tensor::Pool pool_;
  // For the open round's model and the candidate. A version that is still being sent may briefly be a third.
  tensor::Pool versions_{job_.steps ? SIZE_MAX : 2};
  Staging staging_;
  FrozenFile frozen_;
  std::optional<ShardLayout> shard_layout_;
  update::Slicing slicing_;
  std::optional<Tables> tables_;  // Once loaded, they belong to the thread of `arithmetic_`.

  // The buffers of the models of earlier rounds whose commits may still count.
  std::map<roles::Round, tensor::Buffer> past_buffers_;
  roles::shard::ModelVersions<Model> models_;
  Uploads uploads_;
  std::shared_ptr<Aggregation> aggregation_;
  // Makes the optimiser's state, if the candidate becomes the model.
  std::shared_ptr<SliceAggregator> state_pass_;

  std::shared_ptr<ModelDraft> draft_;
  roles::CandidateVersion drafted_;  // The version whose slices go into `draft_` as they are aggregated.

  channels::CancellationGuard alive_;
  channels::CancellationGuard drafting_;         // Cancelled when that version is withdrawn.
  channels::CancellationGuard candidate_guard_;  // Cancelled when the candidate is superseded.
  channels::WorkerThread arithmetic_;
  channels::WorkerThread disk_;    // A step's aggregation does not wait for a checkpoint.
  channels::WorkerThread merger_;  // Nor does a checkpoint wait for the files of rows to be merged.
};

}  // namespace fedring::aggregator
