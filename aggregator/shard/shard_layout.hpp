// Which parts of the model and of the optimiser's state one shard holds, and how those go to and from files.
//
// A ShardLayout says where the values lie, and a ShardState has the values. The files are the same whatever
// the number of shards. Any thread may use a ShardLayout; the calls on files block.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "job/job.hpp"
#include "roles/protocol/shard_messages.hpp"
#include "tensor/files/safetensors.hpp"
#include "tensor/kernels.hpp"
#include "update/slices.hpp"

namespace fedring::aggregator {

/// A shard's values. Copies of a ShardState share their buffers.
struct ShardState {
  tensor::Buffer live;
  std::shared_ptr<const tensor::File> frozen;  ///< As in a FrozenFile.
  // `master` and `moments` are the optimiser's state. A slice's `wide` is its offset in each of them.
  /// The master copy of parameters that are 16 bits wide or compressed, exactly as the optimiser made them.
  /// With it, deltas that are too small to show in the model still add up.
  tensor::Buffer master;
  std::vector<tensor::Buffer> moments;
  update::EncodedDelta encoded_delta;  ///< Where uplinks are compressed. Or a masked sum.
};

struct ModelFiles {
  std::filesystem::path model;   ///< The live tensors.
  std::filesystem::path state;   ///< This file exists only if the optimiser has state.
  std::filesystem::path frozen;  ///< This file exists only if the model has frozen tensors.
};

bool has_master(const update::EncodedSection& numbers);

class ShardLayout {
 public:
  ShardLayout(const job::Job& job, job::Tensors tensors, std::size_t shard, std::size_t shards);

  [[nodiscard]] const job::Tensors& tensors() const { return tensors_; }
  [[nodiscard]] const update::ModelLayout& layout() const { return layout_; }
  /// How this shard's part is cut into slices on the uplinks.
  [[nodiscard]] const update::Slicing& slicing() const { return slicing_; }
  [[nodiscard]] bool has_state() const { return !state_layout_.entries().empty(); }
  [[nodiscard]] bool has_frozen() const { return !layout_.frozen.entries().empty(); }

  /// Gives `shard_state` uninitialised buffers for the optimiser's state.
  void make_room_for_state(ShardState& shard_state, tensor::Pool& pool) const;
  /// Sets the optimiser's state to that of a model that has made no step.
  void start_state(const ShardState& shard_state) const;
  [[nodiscard]] roles::Digests digest_model(const ShardState& shard_state) const;

  // With an empty `shard_state`, the two `read_` functions only check and hash what they read.

  /// Fills `out` from `offset` in a tensor. Returns false if `shard_state` is to keep what it has there.
  using Read = std::function<bool(const tensor::Spec&, std::uint64_t offset, tensor::Out out)>;
  [[nodiscard]] roles::Digests read_model(const ShardState& shard_state, const Read& read) const;
  /// Throws InputError if a file has other tensors.
  [[nodiscard]] roles::Digests read_checkpoint(const ModelFiles& files, const ShardState& shard_state) const;

  /// Opens a file for the live tensors, which `write_slice` fills.
  [[nodiscard]] tensor::SafetensorsWriter begin_model(const std::filesystem::path& path,
                                                      tensor::Pool& pool) const;
  void write_slice(tensor::SafetensorsWriter& model, const tensor::Buffer& live,
                   const update::Slice& slice) const;

  // The next three functions return once this shard's part is on the disk.

  /// Returns the hash of the optimiser's state. Without such state, it writes no file.
  [[nodiscard]] std::uint64_t write_state(const std::filesystem::path& path, const ShardState& shard_state,
                                          tensor::Pool& pool) const;
  void write_frozen(const std::filesystem::path& path, const tensor::File& frozen, tensor::Pool& pool) const;
  /// Copies this shard's part from the files that the shard has written. `from.frozen` may be empty.
  void copy(const ModelFiles& from, const ModelFiles& to, tensor::Pool& pool) const;

 private:
  /// Is given a tensor's values from `offset` on, and may fill them in before they are hashed.
  using Visit = std::function<void(const tensor::Spec&, std::uint64_t offset, tensor::Out)>;
  /// The same for frozen tensors. It must fill them in.
  using VisitFrozen = std::function<void(const tensor::Layout::Entry&, std::uint64_t offset, tensor::Out)>;

  [[nodiscard]] std::uint64_t visit_live(const ShardState& shard_state, const Visit& visit) const;
  [[nodiscard]] std::uint64_t visit_frozen(const VisitFrozen& visit) const;
  [[nodiscard]] std::uint64_t read_frozen(const tensor::SafetensorsFile& file,
                                          const ShardState& shard_state) const;
  [[nodiscard]] std::uint64_t visit_state(const ShardState& shard_state, const Visit& visit) const;

  bool writes_headers_;
  job::Tensors tensors_;
  update::ModelLayout layout_;
  update::Slicing slicing_;
  update::Slicing pieces_;  // Like `slicing_`, but no piece spans two tensors.
  std::vector<std::string> moments_;
  tensor::Layout state_layout_;
};

}  // namespace fedring::aggregator
