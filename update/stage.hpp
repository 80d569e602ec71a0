// A *stage* turns a ring's mean into the bytes that leave the site, a slice at a time.
//
// Every member of a ring runs the stage on the same mean and the same residual, so any member can commit
// next. A stage writes its next residual out of place, since that residual holds only if the commit counts.
#pragma once

#include "update/slices.hpp"
#include "update/update.hpp"

namespace fedring::update {

class UpdateStage {
 public:
  virtual ~UpdateStage() = default;

  [[nodiscard]] virtual std::uint64_t residual_bytes() const = 0;
  /// Fills `encoded` from the slice's `values`. `before` and `after` are whole residuals, and `before` is
  /// empty for a ring's first commit. Any thread may call this.
  virtual void apply(const Slice& slice, tensor::In values, tensor::Out encoded, tensor::In before,
                     tensor::Out after) const = 0;
};

/// The stage that slices of this kind need. Null if they are sent as they are.
std::unique_ptr<const UpdateStage> stage_for(const Slicing& slicing);

/// Runs the stage over one slice's `values`, and fills that slice's part of `encoded` and of `after`.
void run_stage(const UpdateStage& stage, const Slice& slice, tensor::In values, const tensor::Buffer& encoded,
               const Residual& before, const Residual& after);

/// For a slice that is not sent this time: its part of `after` is that of `before`.
void keep_residual(const Slice& slice, const Residual& before, const Residual& after);

}  // namespace fedring::update
