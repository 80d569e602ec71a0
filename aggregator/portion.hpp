// What one shard has of the model and of the optimiser's state, and how that goes to and from files. The
// files are the same whatever the number of shards. Any thread may use a Portion; the calls on files block.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "job/job.hpp"
#include "roles/shard_messages.hpp"
#include "tensor/kernels.hpp"
#include "tensor/safetensors.hpp"
#include "tensor/slices.hpp"

namespace fedring::aggregator {

/// The numbers. Copies share them.
struct Holding {
  tensor::Buffer live;
  tensor::Buffer frozen;
  // The state, which a slice's `wide` points into.
  /// Parameters that are 16 bits wide or compressed, as the optimiser made them, so that changes too small to
  /// show in the model still add up.
  tensor::Buffer master;
  std::vector<tensor::Buffer> moments;
  tensor::Delta delta;  ///< Where uplinks are compressed.
};

struct ModelFiles {
  std::filesystem::path model;
  std::filesystem::path state;  ///< There is none if the state is empty.
};

bool has_master(const tensor::Coded& numbers);

class Portion {
 public:
  Portion(const job::Job& job, job::Tensors tensors, std::size_t shard, std::size_t shards);

  [[nodiscard]] const job::Tensors& tensors() const { return tensors_; }
  [[nodiscard]] const tensor::WeightsLayout& layout() const { return layout_; }
  /// As it travels.
  [[nodiscard]] const tensor::Slicing& slicing() const { return slicing_; }
  [[nodiscard]] bool has_state() const { return !state_layout_.entries().empty(); }

  /// Gives it buffers for the state, with anything in them.
  void make_room_for_state(Holding& holding, tensor::Pool& pool) const;
  /// The state of a model that has made no step.
  void start_state(const Holding& holding) const;
  [[nodiscard]] roles::Seals seal_model(const Holding& holding) const;

  // With an empty holding these two only check. They throw InputError if the file has other tensors.

  /// `spoilt` is told of each parameter that has NaN or Inf.
  [[nodiscard]] roles::Seals read_model(const tensor::SafetensorsFile& file, const Holding& holding,
                                        const std::function<void(const std::string&)>& spoilt = {}) const;
  [[nodiscard]] roles::Seals read_checkpoint(const ModelFiles& files, const Holding& holding) const;
  /// Returns the hash of the state, once this shard's part of both files is on the disk.
  [[nodiscard]] std::uint64_t write(const ModelFiles& files, const Holding& holding,
                                    tensor::Pool& pool) const;
  /// Copies this shard's part from the files that it has written into others, and syncs those.
  void copy(const ModelFiles& from, const ModelFiles& to, tensor::Pool& pool) const;

 private:
  /// It is given the numbers from that offset in a tensor, and may fill them before they are hashed.
  using Visit = std::function<void(const tensor::Spec&, std::uint64_t offset, tensor::Out)>;

  [[nodiscard]] roles::Seals visit_model(const Holding& holding, const Visit& visit) const;
  [[nodiscard]] std::uint64_t visit_state(const Holding& holding, const Visit& visit) const;

  bool writes_headers_;
  job::Tensors tensors_;
  tensor::WeightsLayout layout_;
  tensor::Slicing slicing_;
  tensor::Slicing pieces_;  // None spans two tensors.
  std::vector<std::string> moments_;
  tensor::Layout state_layout_;
};

}  // namespace fedring::aggregator
