#include "trainer/sync/push.hpp"

#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {

using tensor::Buffer;

Push::Push(LocalModel& local_model, ModelPort& port, Session& session)
    : local_model_(local_model), port_(port), session_(session) {
  for (std::size_t entry = 0; entry < live_.entries().size(); ++entry) {
    if (live_.entries()[entry].spec.kind != Kind::parameter) continue;
    const std::size_t index = local_model.tensors.index_of(live_.entries()[entry].spec.name);
    entry_of_[index] = entry;
    if (local_model.tensors.all()[index].has_gradient) std::ignore = local_model.tensors.gradient_of(index);
  }
  if (entry_of_.empty() && local_model.schema.size() == 0)
    throw InputError("the uplink syncs gradients, and the model has no float parameter");
}

void Push::begin_round(const update::Model& model) {
  first_buffers_.clear();
  for (const tensor::Section& section : live_.sections()) {
    if (section.kind == Kind::buffer)
      first_buffers_.emplace_back(section,
                                  Buffer::copy_of(model.live.slice(section.offset, section.bytes).text()));
  }
}

void Push::begin(const roles::trainer::Train& work, std::uint64_t samples) {
  drop();
  packed_.assign(local_model_.tensors.all().size(), false);
  outdated_ = false;
  values_ = local_model_.take_copy();
  const roles::trainer::Ticket last = std::exchange(ticket_, work.ticket);
  revises_ = revises_ || last == work.ticket;
  if (!work.alone || !last || revises_) return;
  filling_ = std::make_shared<update::Filling>();
  session_.send(roles::trainer::CommitBegun{
      work.ticket, samples,
      std::make_shared<update::Update>(update::Update{.values = values_, .filling = filling_})});
}

void Push::drop() {
  if (!values_.empty()) local_model_.engine->settle();  // Discards what the engine has found.
  values_ = {};
  non_finite_ = {};
  filling_.reset();
}

void Push::add(std::size_t index) {
  if (!entry_of_.contains(index)) return;
  outdated_ = outdated_ || packed_[index];
  if (!outdated_) pack(index);
}

// A pass's tag is its tensor's entry plus one.
void Push::pack(std::size_t index) {
  assert(!packed_[index]);
  const std::size_t entry = entry_of_.at(index);
  const auto& [spec, offset, bytes] = live_.entries()[entry];
  const Buffer out = values_.slice(offset, bytes);
  if (local_model_.tensors.all()[index].has_gradient) {
    local_model_.engine->pack(out, spec.dtype, local_model_.tensors.gradient_of(index), 1,
                              static_cast<std::uint32_t>(entry + 1));
  } else {
    std::ranges::fill(out.bytes(), std::byte{});
  }
  packed_[index] = true;
  hand_over(offset, bytes);
}

void Push::hand_over(std::uint64_t offset, std::uint64_t bytes) {
  if (filling_)
    session_.after(local_model_.engine->mark(),
                   [filling = filling_, offset, bytes] { filling->fill(offset, bytes); });
}

void Push::finish_gradients() {
  for (const auto& [index, entry] : entry_of_) {
    if (!packed_[index]) pack(index);
  }
  if (const std::uint32_t tag = local_model_.engine->settle().non_finite; tag > 0)
    non_finite_.parameter = live_.entries()[tag - 1].spec.name;
}

std::pair<Buffer, NonFinite> Push::finish() {
  for (const auto& [section, first] : first_buffers_) {
    const NonFinite found = port_.read_change(update::Fragment::range(live_, section.offset, section.bytes),
                                              first, values_.slice(section.offset, section.bytes));
    if (found.buffer) non_finite_.buffer = found.buffer;
    hand_over(section.offset, section.bytes);
  }
  filling_.reset();
  return {std::exchange(values_, {}), std::exchange(non_finite_, {})};
}

}  // namespace fedring::trainer
