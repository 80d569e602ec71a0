// Makes a shard's part of the next model from the commits, a slice at a time and in any order.
//
// The commits' deltas are combined in the order given, so the result does not depend on the order in which
// they arrived. How they are combined depends on the tensor:
//   parameters      give their weighted sum to the optimiser;
//   float buffers   take the mean;
//   single integers take the maximum;
//   integer arrays  come whole from the one delta that `gives_arrays`.
//
// Calls block. One thread at a time may make them.
#pragma once

#include "aggregator/rules/optimizer.hpp"
#include "aggregator/shard/shard_layout.hpp"
#include "aggregator/shard/staging.hpp"
#include "tensor/hash.hpp"

namespace fedring::aggregator {

struct WeightedDelta {
  StagedCommit delta;
  double weight = 0;
  double buffer_weight = weight;
  /// If the commit began from an earlier model, that model's buffers, from `copy_buffers`.
  std::optional<tensor::Buffer> past;
  bool gives_arrays = false;
};

/// The shard's part of the model's buffers.
tensor::Buffer copy_buffers(const tensor::Slicing& slicing, const ShardState& shard_state);

/// There is at least one delta. `before` is the open round's model, and `next` receives the result. The two
/// may share the optimiser's state, which is then updated in place. Without an optimiser, as in a middle
/// aggregator, `next` gets the mean itself, as one commit.
class SliceAggregator {
 public:
  SliceAggregator(ShardState before, ShardState next, std::vector<WeightedDelta> deltas,
                  const std::optional<Optimizer>& optimizer, std::uint64_t step,
                  std::vector<tensor::Section> integer_arrays = {});

  void aggregate(const tensor::Slice& slice);
  /// The hash of the slices that have been made so far.
  [[nodiscard]] std::uint64_t hash() const { return digest_.value(); }
  [[nodiscard]] const roles::Magnitudes& magnitudes() const { return magnitudes_; }
  /// Whether the parameters and the optimiser's state of those slices are free of NaN and Inf.
  [[nodiscard]] bool is_finite() const { return is_finite_; }

 private:
  void aggregate_block(const tensor::Slice& block);
  void aggregate_integers(const tensor::Slice& block, tensor::In before, tensor::Out next) const;
  void move_parameters(const tensor::Slice& block, const tensor::Moving& values);
  void encode_delta(const tensor::Slice& block, tensor::In master);
  void sum(const tensor::Slice& block, tensor::Out out) const;
  [[nodiscard]] tensor::In read(const WeightedDelta& term, const tensor::Slice& block) const;
  [[nodiscard]] tensor::In rebase(tensor::In terms, const tensor::Buffer& past,
                                  const tensor::Slice& block) const;

  ShardState before_;
  ShardState next_;
  std::vector<WeightedDelta> deltas_;
  std::optional<Optimizer> optimizer_;
  std::uint64_t step_;
  std::vector<tensor::Section> integer_arrays_;
  tensor::Digest digest_;
  roles::Magnitudes magnitudes_;
  bool is_finite_ = true;
  tensor::Buffer from_disk_;
  tensor::Buffer widened_;
  tensor::Buffer sum_;
};

}  // namespace fedring::aggregator
