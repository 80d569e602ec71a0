// Copies weights between the user's tensors and the library's flat buffers. It runs on the user's thread.
// The live part stays on the tensors' device. The frozen part is kept on the host, where memory is cheaper.
#pragma once

#include "table/schema.hpp"
#include "tensor/device.hpp"
#include "trainer/model/formats.hpp"
#include "trainer/model/user_tensors.hpp"

namespace fedring::trainer {

/// What the user's thread packs with.
struct LocalModel {
  UserTensors tensors;
  Formats formats;
  std::shared_ptr<tensor::Device> device;
  std::unique_ptr<tensor::Engine> engine;  ///< In the user's stream.
  table::Schema schema;
  tensor::Pool host_memory;
};

class Packer {
 public:
  struct Delta {
    tensor::Buffer data;
    // One of each kind that has gained NaN or Inf.
    std::optional<std::string> non_finite_parameter;
    std::optional<std::string> non_finite_buffer;
    std::uint64_t parameters_hash = 0;
  };

  explicit Packer(LocalModel& local_model)
      : local_model_(local_model), layout_(local_model.formats.weights) {}

  tensor::Weights pack();
  void unpack(const tensor::Weights& weights);
  Delta delta_since(const tensor::Buffer& start, bool with_hash);

  // The parts of that.
  void add_delta(const tensor::Buffer& delta, std::size_t entry, const tensor::Buffer& start);
  /// With what the engine has found in the passes that had these tags.
  Delta settle(const tensor::Buffer& delta);
  static std::uint32_t tag_of(std::size_t entry) { return static_cast<std::uint32_t>(entry + 1); }

  /// Whether the model has float parameters, and this change or gradient is 0 for all of them.
  bool moves_nothing(const tensor::Buffer& delta);

  /// Of the user's tensor, as it is now.
  std::uint64_t hash_of(const tensor::Layout::Entry& entry);
  [[nodiscard]] bool holds(const tensor::Frozen& frozen) const { return frozen_hash_ == frozen.hash; }
  /// Throws InputError if a frozen tensor no longer has these values.
  void require_unchanged(const tensor::Frozen& frozen);
  /// Gives these values back to the frozen tensors that are merged into, where they differ only by rounding.
  void undo_rounding(const tensor::Frozen& frozen);

 private:
  tensor::Buffer pack(const tensor::Layout& layout, tensor::Pool& pool);
  void unpack(const tensor::Layout& layout, const tensor::Buffer& flat);
  /// The user's tensor on the host, in `scratch`, which grows to hold it.
  tensor::Buffer read(const tensor::Layout::Entry& entry, tensor::Buffer& scratch);

  LocalModel& local_model_;
  const tensor::WeightsLayout& layout_;
  std::uint64_t frozen_hash_ = 0;  // Of what the user's tensors hold.
};

}  // namespace fedring::trainer
