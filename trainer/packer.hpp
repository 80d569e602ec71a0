// Copies weights between the user's tensors and the library's flat buffers. It runs on the user's thread.
// The live part stays on the tensors' device. The frozen part is kept on the host, where memory is cheaper.
#pragma once

#include "table/schema.hpp"
#include "tensor/device.hpp"
#include "trainer/formats.hpp"
#include "trainer/user_tensors.hpp"

namespace fedring::trainer {

/// What the user's thread packs with.
struct Kit {
  UserTensors tensors;
  Formats formats;
  std::shared_ptr<tensor::Device> device;
  std::unique_ptr<tensor::Engine> engine;  ///< In the user's stream.
  table::Schema schema;
  tensor::Pool host_memory;
};

class Packer {
 public:
  struct Change {
    tensor::Buffer data;
    // One of each kind that has gained NaN or Inf.
    std::optional<std::string> spoilt_parameter;
    std::optional<std::string> spoilt_buffer;
    std::uint64_t parameters_hash = 0;
  };

  explicit Packer(Kit& kit) : kit_(kit), layout_(kit.formats.weights) {}

  tensor::Weights pack();
  void unpack(const tensor::Weights& weights);
  Change change_since(const tensor::Buffer& start, bool with_hash);

  // The parts of that.
  void add_change(const tensor::Buffer& change, std::size_t entry, const tensor::Buffer& start);
  /// With what the engine has found in the passes that had these tags.
  Change settle(const tensor::Buffer& change);
  static std::uint32_t tag_of(std::size_t entry) { return static_cast<std::uint32_t>(entry + 1); }

  /// Whether the model has float parameters, and this change or gradient is 0 for all of them.
  bool moves_nothing(const tensor::Buffer& change);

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

  Kit& kit_;
  const tensor::WeightsLayout& layout_;
  std::uint64_t frozen_hash_ = 0;  // Of what the user's tensors hold.
};

}  // namespace fedring::trainer
