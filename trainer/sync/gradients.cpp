#include "trainer/sync/gradients.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;

/// Copying less than this is quicker than making Python a new tensor.
constexpr std::size_t smallest_view = std::size_t{64} << 10U;

}  // namespace

Gradients::Gradients(LocalModel& local_model)
    : local_model_(local_model),
      mask_type_(local_model.formats.gradient.entries().back().spec.dtype),
      mask_(local_model.formats.gradient.entries().size()),
      mask_on_host_(local_model.device->staging().take(local_model.formats.gradient.entries().back().bytes)) {
  const std::span entries(local_model.formats.gradient.entries());
  const std::vector<tensor::Section>& buckets = local_model.formats.gradient_buckets;
  if (entries.size() == 1 && local_model.schema.size() == 0)
    throw InputError("the ring syncs gradients, and the model has no float parameter");
  for (const tensor::Layout::Entry& entry : entries.first(entries.size() - 1)) {
    const auto starting_by = [&](std::uint64_t offset) -> std::size_t {
      return std::ranges::upper_bound(buckets, offset, {}, &tensor::Section::offset) - buckets.begin();
    };
    Slot& slot = slots_.emplace_back(Slot{&entry, local_model.tensors.index_of(entry.spec.name)});
    if (entry.bytes > 0)
      slot = {&entry, slot.index, starting_by(entry.offset) - 1, starting_by(entry.offset + entry.bytes - 1)};
    slot_of_[slot.index] = slots_.size() - 1;
    if (local_model.tensors.all()[slot.index].has_gradient)
      std::ignore = local_model.tensors.gradient_of(slot.index);
  }
  // Allocating on a GPU can take seconds, which would delay the heartbeats if the ring did it later.
  local_model.device->memory().reserve(local_model.formats.gradient.bytes(), 2);
}

void Gradients::begin(bool in_place) {
  // Discards what the engine has found in an abandoned gradient.
  if (!data_.empty()) local_model_.engine->settle();
  sent_ = {};
  data_ = in_place && !mean_.empty()
              ? mean_
              : local_model_.device->memory().take(local_model_.formats.gradient.bytes());
  outdated_ = false;
  missing_.assign(local_model_.formats.gradient_buckets.size(), 0);
  ++missing_.back();  // The mask.
  for (Slot& slot : slots_) {
    slot.packed = false;
    for (std::size_t bucket = slot.first_bucket; bucket < slot.end_bucket; ++bucket) ++missing_[bucket];
  }
}

bool Gradients::add(std::size_t index) {
  const auto found = slot_of_.find(index);
  if (found == slot_of_.end()) return false;
  outdated_ = outdated_ || slots_[found->second].packed;
  return !outdated_ && pack(slots_[found->second]);
}

bool Gradients::pack(Slot& slot) {
  assert(!slot.packed);
  const auto& [spec, offset, bytes] = *slot.entry;
  const bool reached = local_model_.tensors.all()[slot.index].has_gradient;
  mask_[&slot - slots_.data()] = reached ? 1 : 0;
  reached ? local_model_.engine->pack(data_.slice(offset, bytes), spec.dtype,
                                      local_model_.tensors.gradient_of(slot.index), 1, 1)
          : local_model_.engine->fill(data_.slice(offset, bytes), spec.dtype, false);
  slot.packed = true;
  bool filled = false;
  for (std::size_t bucket = slot.first_bucket; bucket < slot.end_bucket; ++bucket)
    filled |= --missing_[bucket] == 0;
  return filled;
}

Buffer Gradients::mask_in(const Buffer& flat) const {
  return flat.slice(flat.size() - mask_on_host_.size(), mask_on_host_.size());
}

bool Gradients::finish() {
  assert(!missing_.empty());
  for (Slot& slot : slots_) {
    if (!slot.packed) pack(slot);
  }
  host_->pack(mask_on_host_, mask_type_, tensor::Flat(std::as_writable_bytes(std::span(mask_)), Dtype::f32),
              1, 0);
  local_model_.engine->copy(mask_in(data_), mask_on_host_);
  --missing_.back();
  const bool finite = local_model_.engine->settle().non_finite == 0;
  mean_ = {};
  return finite;
}

roles::Buckets Gradients::filled_buckets() const {
  roles::Buckets filled;
  for (std::size_t bucket = 0; bucket < missing_.size(); ++bucket) {
    if (missing_[bucket] == 0) filled.push_back(bucket);
  }
  return filled;
}

void Gradients::unpack(const Buffer& mean, bool as_views) {
  sent_ = std::exchange(data_, {});
  mean_ = mean;
  hand_out(mean, as_views);
}

void Gradients::take_back() {
  if (sent_.empty()) throw InputError("there is no gradient to take back, since none has been reduced");
  hand_out(sent_, false);
}

void Gradients::hand_out(const Buffer& gradient, bool as_views) {
  local_model_.engine->copy(mask_on_host_, mask_in(gradient));
  local_model_.engine->settle();
  host_->unpack(tensor::Flat(std::as_writable_bytes(std::span(mask_)), Dtype::f32), mask_on_host_,
                mask_type_);
  for (const Slot& slot : slots_) {
    const auto& [spec, offset, bytes] = *slot.entry;
    Tensor& tensor = local_model_.tensors.all()[slot.index];
    tensor.has_gradient = mask_[&slot - slots_.data()] > 0;
    if (!tensor.has_gradient) continue;
    const tensor::Strided own = local_model_.tensors.gradient_of(slot.index);
    const Buffer part = gradient.slice(offset, bytes);
    if (as_views && bytes >= smallest_view && own.dtype == spec.dtype && own.packed()) {
      tensor.gradient.first = part.bytes().data();
      tensor.gradient.owner = std::make_shared<Buffer>(part);
    } else {
      local_model_.engine->unpack(own, part, spec.dtype);
    }
  }
  local_model_.engine->mark();  // Launches the queued passes, ahead of the user's own work.
}

}  // namespace fedring::trainer
