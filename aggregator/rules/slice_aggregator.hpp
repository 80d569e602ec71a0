// Makes a shard's part of the next model from the commits, a slice at a time and in any order.
//
// The commits are combined in the order given, so the result does not depend on the order in which
// they arrived. How they are combined depends on the tensor:
//   parameters      are combined by the rule, and the result goes to the optimiser;
//   float buffers   are combined by the rule;
//   single integers take the maximum;
//   integer arrays  come whole from the one commit that `gives_arrays`.
//
// Calls block. One thread at a time may make them.
#pragma once

#include "aggregator/rules/optimizer.hpp"
#include "aggregator/rules/rule.hpp"
#include "aggregator/shard/shard_layout.hpp"
#include "aggregator/shard/staging.hpp"
#include "tensor/hash.hpp"

namespace fedring::aggregator {

struct StagedTerm {
  StagedCommit commit;
  /// If the commit began from an earlier model, that model's buffers, from `copy_buffers`.
  std::optional<tensor::Buffer> past;
  bool gives_arrays = false;
};

/// The shard's part of the model's buffers.
tensor::Buffer copy_buffers(const update::Slicing& slicing, const ShardState& shard_state);

/// How the commits become the next model.
struct AggregationPlan {
  std::vector<StagedTerm> terms;  ///< At least one.
  std::shared_ptr<AggregationRule> rule;
  /// Without an optimiser, the result is the combined commit itself: a middle aggregator's mean, or a masked
  /// sum.
  std::optional<Optimizer> optimizer;
  std::uint64_t step = 0;  ///< The optimiser's, counted from 1.
  std::vector<tensor::Section> integer_arrays;
  std::uint64_t fragment = 0;  ///< The slices of all other fragments stay as they are.
};

class SliceAggregator {
 public:
  /// `before` is the open round's model, and `next` receives the result. The two may share the optimiser's
  /// state, which is then updated in place. Whatever `next` has no buffer for is worked out and dropped, so
  /// the model and the optimiser's state can be made in two passes.
  SliceAggregator(ShardState before, ShardState next, AggregationPlan plan);

  void aggregate(const update::Slice& slice);
  /// The hash of the slices that have been made so far.
  [[nodiscard]] std::uint64_t hash() const { return digest_.value(); }
  [[nodiscard]] const roles::Magnitudes& magnitudes() const { return magnitudes_; }
  /// Whether the parameters and the optimiser's state of those slices are free of NaN and Inf.
  [[nodiscard]] bool is_finite() const { return is_finite_; }

 private:
  void aggregate_block(const update::Slice& block);
  void keep_block(const update::Slice& block);
  void note_made(const update::Slice& block, tensor::In next);
  void aggregate_integers(const update::Slice& block, tensor::In before, tensor::Out next) const;
  void move_parameters(const update::Slice& block, const tensor::Moving& values);
  void encode_delta(const update::Slice& block, tensor::In master, tensor::Out next);
  void combine(const update::Slice& block, tensor::Out out) const;
  [[nodiscard]] tensor::In read(const StagedTerm& term, const update::Slice& block) const;
  [[nodiscard]] tensor::In rebase(tensor::In terms, const tensor::Buffer& past,
                                  const update::Slice& block) const;

  ShardState before_;
  ShardState next_;
  AggregationPlan plan_;
  tensor::Digest digest_;
  roles::Magnitudes magnitudes_;
  bool is_finite_ = true;
  tensor::Buffer from_disk_;
  tensor::Buffer widened_;
  tensor::Buffer sum_;
  // These stand in for the buffers that `next_` lacks.
  struct {
    tensor::Buffer live;
    tensor::Buffer encoded;
    tensor::Buffer master;
    std::array<tensor::Buffer, 2> moments;
  } dropped_;
};

}  // namespace fedring::aggregator
