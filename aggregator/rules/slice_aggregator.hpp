// Makes a shard's part of the next model from the commits, a slice at a time and in any order. It blocks, and
// one thread at a time may use it.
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
  std::optional<tensor::Buffer> past;  ///< From `copy_buffers`, if it began from an earlier model.
  bool gives_arrays = false;
};

/// The shard's part of the model's buffers.
tensor::Buffer copy_buffers(const tensor::Slicing& slicing, const ShardState& shard_state);

/// The changes are summed in their order, and there is at least one. Parameters go through the optimiser. A
/// float buffer takes their mean, and a single integer their maximum. The ranges of `integer_arrays` come
/// whole from the change that `gives_arrays`. The state of `next` may be that of `before`, which is then
/// updated in place. Without an optimiser, `next` gets the mean itself, as one commit.
class SliceAggregator {
 public:
  SliceAggregator(ShardState before, ShardState next, std::vector<WeightedDelta> deltas,
                  const std::optional<Optimizer>& optimizer, std::uint64_t step,
                  std::vector<tensor::Section> integer_arrays = {});

  void aggregate(const tensor::Slice& slice);
  /// Of the slices so far.
  [[nodiscard]] std::uint64_t hash() const { return digest_.value(); }
  [[nodiscard]] const roles::Magnitudes& magnitudes() const { return magnitudes_; }
  /// Whether their parameters and the optimiser's state are free of NaN and Inf.
  [[nodiscard]] bool is_finite() const { return is_finite_; }

 private:
  void aggregate_block(const tensor::Slice& block);
  void aggregate_integers(const tensor::Slice& block, tensor::In before, tensor::Out next) const;
  void move_parameters(const tensor::Slice& block, const tensor::Moving& values);
  void publish(const tensor::Slice& block, tensor::In master);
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
