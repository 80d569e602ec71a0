#include "trainer/push.hpp"

#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {

using tensor::Buffer;

Push::Push(Kit& kit, Packer& packer, Session& session) : kit_(kit), packer_(packer), session_(session) {
  const auto& entries = kit.formats.change.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].spec.kind != Kind::parameter) continue;
    const std::size_t index = kit.tensors.index_of(entries[entry].spec.name);
    entry_of_[index] = entry;
    if (kit.tensors.all()[index].has_gradient) std::ignore = kit.tensors.gradient_of(index);
  }
  if (entry_of_.empty() && kit.schema.size() == 0)
    throw InputError("the uplink syncs gradients, and the model has no float parameter");
}

void Push::begin(const roles::trainer::Train& work, std::uint64_t samples) {
  if (!change_.data.empty())
    kit_.engine->settle();  // What was found in another gradient is not about this one.
  packed_.assign(kit_.tensors.all().size(), false);
  outdated_ = false;
  change_ = {kit_.device->memory().take(kit_.formats.change.bytes())};
  outgoing_.reset();
  const roles::trainer::Ticket last = std::exchange(ticket_, work.ticket);
  revises_ = revises_ || last == work.ticket;
  if (!work.alone || !last || revises_) return;
  const std::uint64_t wire_bytes = kit_.formats.weights.live.bytes();
  const bool fit_to_send = !change_.data.on_device() && change_.data.size() == wire_bytes;
  wire_ = fit_to_send ? change_.data : kit_.device->staging().take(wire_bytes);
  outgoing_ = std::make_shared<uplink::Outgoing>(wire_);
  session_.send(roles::trainer::Pledged{work.ticket, samples, outgoing_});
}

void Push::add(std::size_t index) {
  if (!entry_of_.contains(index)) return;
  outdated_ = outdated_ || packed_[index];
  if (!outdated_) pack(index);
}

void Push::pack(std::size_t index) {
  const std::size_t entry = entry_of_.at(index);
  const auto& [spec, offset, bytes] = kit_.formats.change.entries()[entry];
  const Buffer out = change_.data.slice(offset, bytes);
  kit_.tensors.all()[index].has_gradient
      ? kit_.engine->pack(out, spec.dtype, kit_.tensors.gradient_of(index), 1, Packer::tag_of(entry))
      : kit_.engine->fill(out, spec.dtype, false);
  packed_[index] = true;
  hand_over(entry);
}

void Push::hand_over(std::size_t entry) {
  if (!outgoing_) return;
  const auto& [spec, offset, bytes] = kit_.formats.weights.live.entries()[entry];
  if (wire_.bytes().data() != change_.data.bytes().data()) {
    const tensor::Layout::Entry& wide = kit_.formats.change.entries()[entry];
    kit_.engine->pack(wire_.slice(offset, bytes), spec.dtype,
                      tensor::Flat(change_.data.bytes().subspan(wide.offset, wide.bytes), wide.spec.dtype), 1,
                      0);
  }
  session_.after(kit_.engine->mark(),
                 [outgoing = outgoing_, from = offset, size = bytes] { outgoing->fill(from, size); });
}

void Push::finish_gradients() {
  for (const auto& [index, entry] : entry_of_) {
    if (!packed_[index]) pack(index);
  }
  change_ = packer_.settle(change_.data);
}

Packer::Change Push::finish(const Buffer& start) {
  const auto& entries = kit_.formats.change.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].spec.kind == Kind::parameter) continue;
    packer_.add_change(change_.data, entry, start);
    hand_over(entry);
  }
  change_.spoilt_buffer = packer_.settle(change_.data).spoilt_buffer;
  wire_ = {};
  outgoing_.reset();
  return std::exchange(change_, {});
}

}  // namespace fedring::trainer
