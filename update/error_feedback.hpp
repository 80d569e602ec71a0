// The stage of a compressed uplink. It adds the residual to a delta, and encodes the sum. What the encoding
// loses is the next residual, so nothing is lost for good. Only under `topk` does the residual decay.
#pragma once

#include "update/stage.hpp"

namespace fedring::update {

class ErrorFeedback final : public UpdateStage {
 public:
  explicit ErrorFeedback(const Slicing& slicing) : residual_bytes_(slicing.wide_bytes()) {}

  [[nodiscard]] std::uint64_t residual_bytes() const override { return residual_bytes_; }
  void apply(const Slice& slice, tensor::In values, tensor::Out encoded, tensor::In before,
             tensor::Out after) const override;

 private:
  std::uint64_t residual_bytes_;
};

}  // namespace fedring::update
