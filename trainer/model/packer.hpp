// Copies weights between the user's tensors and the library's flat buffers, and computes deltas. It runs on
// the user's thread.
//
// A model has two parts. The live part has the tensors that travel in every round, and stays on the tensors'
// device. The frozen part is kept on the host, where memory is cheaper.
#pragma once

#include "trainer/model/local_model.hpp"

namespace fedring::trainer {

class Packer {
 public:
  struct Delta {
    tensor::Buffer data;
    // For each kind, the name of a tensor that has gained NaN or Inf.
    std::optional<std::string> non_finite_parameter;
    std::optional<std::string> non_finite_buffer;
    std::uint64_t parameters_hash = 0;
  };

  explicit Packer(LocalModel& local_model)
      : local_model_(local_model), layout_(local_model.formats.weights) {}

  tensor::Weights pack();
  void unpack(const tensor::Weights& weights);
  Delta delta_since(const tensor::Buffer& start, bool with_hash);

  // The steps of `delta_since`, for `Push`.
  void add_delta(const tensor::Buffer& delta, std::size_t entry, const tensor::Buffer& start);
  /// Waits for the engine's passes, and returns `delta` with what they have found. A pass names its tensor by
  /// `tag_of`.
  Delta settle(const tensor::Buffer& delta);
  static std::uint32_t tag_of(std::size_t entry) { return static_cast<std::uint32_t>(entry + 1); }

  /// Whether the model has float parameters, and this delta or gradient is 0 for all of them.
  bool moves_nothing(const tensor::Buffer& delta);

  /// The hash of the user's tensor, as it is now.
  std::uint64_t hash_of(const tensor::Layout::Entry& entry);
  [[nodiscard]] bool holds(const tensor::Frozen& frozen) const { return frozen_hash_ == frozen.hash; }
  /// Throws InputError if one of the user's frozen tensors differs from `frozen`.
  void require_unchanged(const tensor::Frozen& frozen);
  /// Restores each tensor with `is_merged_into` from `frozen`, if it differs only by rounding.
  void undo_rounding(const tensor::Frozen& frozen);

 private:
  tensor::Buffer pack(const tensor::Layout& layout, tensor::Pool& pool);
  void unpack(const tensor::Layout& layout, const tensor::Buffer& flat);
  /// Copies the user's tensor to `scratch` on the host, which grows to hold it.
  tensor::Buffer read(const tensor::Layout::Entry& entry, tensor::Buffer& scratch);

  LocalModel& local_model_;
  const tensor::WeightsLayout& layout_;
  std::uint64_t frozen_hash_ = 0;  // The hash of the frozen part that the user's tensors hold.
};

}  // namespace fedring::trainer
