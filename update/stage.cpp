#include "update/stage.hpp"

#include <algorithm>

#include "update/error_feedback.hpp"

namespace fedring::update {

std::unique_ptr<const UpdateStage> stage_for(const Slicing& slicing) {
  const auto is_raw = [](const Slice& slice) { return slice.codec == Codec::raw; };
  if (std::ranges::all_of(slicing.live(), is_raw)) return nullptr;
  return std::make_unique<ErrorFeedback>(slicing);
}

void run_stage(const UpdateStage& stage, const Slicing& slicing, const Update& update, const Residual& before,
               const Residual& after) {
  for (const Slice& slice : slicing.live()) {
    stage.apply(slice, update.values.bytes().subspan(slice.offset, slice.bytes),
                update.encoded.bytes().subspan(slice.encoded_offset, encoded_bytes_of(slice)),
                before.values.bytes(), after.values.bytes());
  }
}

}  // namespace fedring::update
