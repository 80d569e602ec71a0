// Makes a ring's mean delta ready to be committed. Where uplinks are compressed, the compressor adds the
// *residual*, which is what earlier commits have left out, and encodes the sum. Every member does that alike,
// so any member can commit next.
#pragma once

#include "roles/protocol/basics.hpp"
#include "table/rows.hpp"
#include "uplink/cutting.hpp"
#include "uplink/model_memory.hpp"

namespace fedring::uplink {

struct Delta {
  tensor::Buffer mean;     ///< In the live layout, on the model's device.
  tensor::Buffer encoded;  ///< On the host. It is empty if the mean is to be sent as it is.
  std::shared_ptr<const table::Bundle> rows;  ///< Null if the model has no tables.
};

class Compressor {
 public:
  Compressor(channels::Loop& loop, const job::Job& job, ModelMemory& memory);

  /// Is given a `Delta` and the next residual. It is never called from within `prepare`.
  using Done = std::function<void(const roles::Payload& delta, const roles::Payload& residual)>;
  void prepare(const tensor::Buffer& mean, const roles::Payload& residual, const Done& done);

  /// An uninitialised buffer for a residual.
  [[nodiscard]] tensor::Buffer make_room() { return memory_.take_on_host(slicing_->wide_bytes()); }

 private:
  channels::Loop& loop_;
  ModelMemory& memory_;
  std::shared_ptr<const tensor::Slicing> slicing_;  // Null if nothing is compressed.
};

}  // namespace fedring::uplink
