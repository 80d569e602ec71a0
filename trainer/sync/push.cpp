#include "trainer/sync/push.hpp"

#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {

using tensor::Buffer;

Push::Push(LocalModel& local_model, Packer& packer, Session& session)
    : local_model_(local_model), packer_(packer), session_(session) {
  const auto& entries = local_model.formats.delta.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].spec.kind != Kind::parameter) continue;
    const std::size_t index = local_model.tensors.index_of(entries[entry].spec.name);
    entry_of_[index] = entry;
    if (local_model.tensors.all()[index].has_gradient) std::ignore = local_model.tensors.gradient_of(index);
  }
  if (entry_of_.empty() && local_model.schema.size() == 0)
    throw InputError("the uplink syncs gradients, and the model has no float parameter");
}

void Push::begin(const roles::trainer::Train& work, std::uint64_t samples) {
  // Discards what the engine has found in an abandoned gradient.
  if (!delta_.data.empty()) local_model_.engine->settle();
  packed_.assign(local_model_.tensors.all().size(), false);
  outdated_ = false;
  delta_ = {local_model_.device->memory().take(local_model_.formats.delta.bytes())};
  outgoing_.reset();
  const roles::trainer::Ticket last = std::exchange(ticket_, work.ticket);
  revises_ = revises_ || last == work.ticket;
  if (!work.alone || !last || revises_) return;
  const std::uint64_t wire_bytes = local_model_.formats.weights.live.bytes();
  const bool fit_to_send = !delta_.data.on_device() && delta_.data.size() == wire_bytes;
  wire_ = fit_to_send ? delta_.data : local_model_.device->staging().take(wire_bytes);
  outgoing_ = std::make_shared<uplink::Outgoing>(wire_);
  session_.send(roles::trainer::CommitBegun{work.ticket, samples, outgoing_});
}

void Push::add(std::size_t index) {
  if (!entry_of_.contains(index)) return;
  outdated_ = outdated_ || packed_[index];
  if (!outdated_) pack(index);
}

void Push::pack(std::size_t index) {
  assert(!packed_[index]);
  const std::size_t entry = entry_of_.at(index);
  const auto& [spec, offset, bytes] = local_model_.formats.delta.entries()[entry];
  const Buffer out = delta_.data.slice(offset, bytes);
  local_model_.tensors.all()[index].has_gradient
      ? local_model_.engine->pack(out, spec.dtype, local_model_.tensors.gradient_of(index), 1,
                                  Packer::tag_of(entry))
      : local_model_.engine->fill(out, spec.dtype, false);
  packed_[index] = true;
  hand_over(entry);
}

void Push::hand_over(std::size_t entry) {
  if (!outgoing_) return;
  const auto& [spec, offset, bytes] = local_model_.formats.weights.live.entries()[entry];
  if (wire_.bytes().data() != delta_.data.bytes().data()) {
    const tensor::Layout::Entry& wide = local_model_.formats.delta.entries()[entry];
    local_model_.engine->pack(
        wire_.slice(offset, bytes), spec.dtype,
        tensor::Flat(delta_.data.bytes().subspan(wide.offset, wide.bytes), wide.spec.dtype), 1, 0);
  }
  session_.after(local_model_.engine->mark(),
                 [outgoing = outgoing_, from = offset, size = bytes] { outgoing->fill(from, size); });
}

void Push::finish_gradients() {
  for (const auto& [index, entry] : entry_of_) {
    if (!packed_[index]) pack(index);
  }
  delta_ = packer_.settle(delta_.data);
}

Packer::Delta Push::finish(const Buffer& start) {
  const auto& entries = local_model_.formats.delta.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].spec.kind == Kind::parameter) continue;
    packer_.add_delta(delta_.data, entry, start);
    hand_over(entry);
  }
  delta_.non_finite_buffer = packer_.settle(delta_.data).non_finite_buffer;
  wire_ = {};
  outgoing_.reset();
  return std::exchange(delta_, {});
}

}  // namespace fedring::trainer
