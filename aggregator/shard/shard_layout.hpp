// What one shard has of the model and of the optimiser's state, and how that goes to and from files. The
// files are the same whatever the number of shards. Any thread may use a Portion; the calls on files block.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "job/job.hpp"
#include "roles/protocol/shard_messages.hpp"
#include "tensor/files/safetensors.hpp"
#include "tensor/kernels.hpp"
#include "tensor/slices.hpp"

namespace fedring::aggregator {

/// The numbers. Copies share them.
struct ShardState {
  tensor::Buffer live;
  tensor::Buffer frozen;
  // The state, which a slice's `wide` points into.
  /// Parameters that are 16 bits wide or compressed, as the optimiser made them, so that changes too small to
  /// show in the model still add up.
  tensor::Buffer master;
  std::vector<tensor::Buffer> moments;
  tensor::EncodedDelta encoded_delta;  ///< Where uplinks are compressed.
};

struct ModelFiles {
  std::filesystem::path model;
  std::filesystem::path state;  ///< There is none if the state is empty.
};

bool has_master(const tensor::EncodedSection& numbers);

class ShardLayout {
 public:
  ShardLayout(const job::Job& job, job::Tensors tensors, std::size_t shard, std::size_t shards);

  [[nodiscard]] const job::Tensors& tensors() const { return tensors_; }
  [[nodiscard]] const tensor::WeightsLayout& layout() const { return layout_; }
  /// As it travels.
  [[nodiscard]] const tensor::Slicing& slicing() const { return slicing_; }
  [[nodiscard]] bool has_state() const { return !state_layout_.entries().empty(); }

  /// Gives it buffers for the state, with anything in them.
  void make_room_for_state(ShardState& shard_state, tensor::Pool& pool) const;
  /// The state of a model that has made no step.
  void start_state(const ShardState& shard_state) const;
  [[nodiscard]] roles::Digests digest_model(const ShardState& shard_state) const;

  // With an empty holding these two only check. They throw InputError if the file has other tensors.

  /// `on_non_finite` is told of each parameter that has NaN or Inf.
  [[nodiscard]] roles::Digests read_model(
      const tensor::SafetensorsFile& file, const ShardState& shard_state,
      const std::function<void(const std::string&)>& on_non_finite = {}) const;
  [[nodiscard]] roles::Digests read_checkpoint(const ModelFiles& files, const ShardState& shard_state) const;
  /// Returns the hash of the state, once this shard's part of both files is on the disk.
  [[nodiscard]] std::uint64_t write(const ModelFiles& files, const ShardState& shard_state,
                                    tensor::Pool& pool) const;
  /// Copies this shard's part from the files that it has written into others, and syncs those.
  void copy(const ModelFiles& from, const ModelFiles& to, tensor::Pool& pool) const;

 private:
  /// It is given the numbers from that offset in a tensor, and may fill them before they are hashed.
  using Visit = std::function<void(const tensor::Spec&, std::uint64_t offset, tensor::Out)>;

  [[nodiscard]] roles::Digests visit_model(const ShardState& shard_state, const Visit& visit) const;
  [[nodiscard]] std::uint64_t visit_state(const ShardState& shard_state, const Visit& visit) const;

  bool writes_headers_;
  job::Tensors tensors_;
  tensor::WeightsLayout layout_;
  tensor::Slicing slicing_;
  tensor::Slicing pieces_;  // None spans two tensors.
  std::vector<std::string> moments_;
  tensor::Layout state_layout_;
};

}  // namespace fedring::aggregator
