#include "roles/trainer/site_state.hpp"

namespace fedring::roles::trainer {

// The state in memory serves only a later round than its own. So the state comes from the disk for the first
// round of a process, and when the job has gone back to a checkpoint. The state also comes from the disk if
// the trainer has not trained since it was last restored, because that round's result may have come from the
// trainer's earlier process.
void SiteState::begin_round(const Offer& offer, const BaseVersion& last, const Residual& next_residual) {
  if (!last.ends_round()) forget_weights();
  counted_ = offer.counted;
  const bool has_counted = last.ends_round() ? counted_ >= last.round : offer.counted_fragment == last;
  if (has_counted && next_residual.values) residual_ = next_residual;

  const bool is_rewound = std::exchange(checkpoints_, offer.checkpoints).rewinds != offer.checkpoints.rewinds;
  const bool goes_forward = last.round && last.place() < offer.base_version.place() && !is_rewound;
  Retain retain{offer.base_version, counted_, checkpoints_};
  if (goes_forward && !restored_) {
    actions_.emplace_back(std::move(retain));
  } else {
    retain_ = std::move(retain);
    actions_.emplace_back(Restore{offer.base_version, counted_, checkpoints_});
  }
}

void SiteState::on(const Restored& restored) {
  if (!retain_ || restored.base_version != retain_->base_version) return;
  actions_.emplace_back(std::exchange(retain_, std::nullopt).value());
  optimizer_ = restored.state.value_or(optimizer_);
  restored_ = restored.saved;
  residual_ = {restored.residual, restored.residual_version};
}

}  // namespace fedring::roles::trainer
