#include "update/stage.hpp"

#include <algorithm>

#include "tensor/copy.hpp"
#include "update/error_feedback.hpp"

namespace fedring::update {

std::unique_ptr<const UpdateStage> stage_for(const Slicing& slicing) {
  if (std::ranges::none_of(slicing.live(), &Slice::is_compressed)) return nullptr;
  return std::make_unique<ErrorFeedback>(slicing);
}

void run_stage(const UpdateStage& stage, const Slice& slice, tensor::In values, const tensor::Buffer& encoded,
               const Residual& before, const Residual& after) {
  stage.apply(slice, values, encoded.bytes().subspan(slice.encoded_offset, encoded_bytes_of(slice)),
              before.values.bytes(), after.values.bytes());
}

void keep_residual(const Slice& slice, const Residual& before, const Residual& after) {
  if (!slice.is_compressed()) return;
  const tensor::Out kept = after.values.bytes().subspan(slice.wide, wide_bytes_of(slice));
  if (before.values.empty()) return static_cast<void>(std::ranges::fill(kept, std::byte{}));
  tensor::copy(before.values.bytes().subspan(slice.wide, kept.size()), kept.begin());
}

}  // namespace fedring::update
