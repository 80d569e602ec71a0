// Where the live slices of one download go, and how they are decrypted and decoded there. `Downloads` knows
// which slices have come. Only the protocol's thread uses an assembly.
#pragma once

#include <optional>

#include "trust/cipher.hpp"
#include "uplink/model_memory.hpp"

namespace fedring::uplink {

class Assembly {
 public:
  using Offload = std::function<void(channels::Callback work, channels::Callback done)>;

  struct Arrival {
    update::Slice slice;
    bool is_encoded = false;
    tensor::Buffer bytes;  ///< As they came.
  };

  /// Fills `model`. Encoded slices are added to `base`. `offload` is as `Loop::offload`.
  static std::unique_ptr<Assembly> of(update::Model model, update::Model base, Offload offload);
  virtual ~Assembly() = default;

  /// Where a slice that is not encoded is to be received.
  virtual tensor::Buffer place_for(const update::Slice& slice) = 0;
  /// Makes a slice that is not encrypted part of the model. It may call back at once.
  virtual void add(const Arrival& arrival, const channels::Callback& done) = 0;
  /// Keeps an encrypted slice, and returns what to pass to `decrypt`. It may call back at once.
  virtual Arrival set_aside(const Arrival& arrival, const channels::Callback& done) = 0;
  /// Makes slices that were set aside part of the model.
  virtual void decrypt(std::vector<Arrival> arrivals, const trust::CipherKey& key,
                       const channels::Callback& done) = 0;
};

}  // namespace fedring::uplink
