// Where the live slices of one download go, and how they become the model's numbers there. `Downloads` knows
// which slices have come. Only the protocol's thread uses an assembly.
#pragma once

#include "uplink/model_memory.hpp"

namespace fedring::uplink {

class Assembly {
 public:
  using Offload = std::function<void(channels::Callback work, channels::Callback done)>;

  struct Arrival {
    update::Slice slice;
    bool is_encoded = false;
    tensor::Buffer
        bytes;  ///< They begin with what came. Unless they are compressed, they are from `place_for`.

    [[nodiscard]] bool is_compressed() const { return is_encoded && slice.is_compressed(); }
  };

  /// Fills `next` with the numbers of a slice that was set aside, and is called off the loop. Unless the
  /// slice is compressed, `next` is the arrival's bytes. `base` is empty unless the slice is encoded.
  using Reveal = std::function<void(const Arrival&, tensor::Out next, tensor::In base)>;

  /// Fills `model`. Encoded slices are added to `base`. `offload` is as `Loop::offload`.
  static std::unique_ptr<Assembly> of(update::Model model, update::Model base, Offload offload);
  virtual ~Assembly() = default;

  /// Where a slice that is not compressed is to be received.
  virtual tensor::Buffer place_for(const update::Slice& slice) = 0;
  /// Makes a slice that is neither encrypted nor masked part of the model. It may call back at once.
  virtual void add(const Arrival& arrival, const channels::Callback& done) = 0;
  /// Keeps any other slice, and returns what to pass to `reveal`. It may call back at once.
  virtual Arrival set_aside(const Arrival& arrival, const channels::Callback& done) = 0;
  /// Takes one or more slices over from the base as they are. It calls back later.
  virtual void keep(std::vector<update::Slice> slices, const channels::Callback& done) = 0;
  /// Makes slices that were set aside part of the model.
  virtual void reveal(std::vector<Arrival> arrivals, Reveal how, const channels::Callback& done) = 0;
};

}  // namespace fedring::uplink
