#include "roles/trainer/uplink_state.hpp"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "diagnostics/error.hpp"

namespace fedring::roles::trainer {

void UplinkState::dial(std::size_t shards) {
  assert(shards > 0);
  disconnect();
  if (shards != shards_.size()) download_ = {};  // The model is now cut into other slices.
  shards_.resize(shards);
}

void UplinkState::disconnect() {
  std::ranges::fill(shards_, Shard{});
  upload_.reset();
  waiting_.clear();
}

std::vector<std::size_t> UplinkState::first_shards() const {
  assert(!shards_.empty());
  if (shards_.size() == 1) return {0};
  std::vector<std::size_t> others(shards_.size() - 1);
  std::iota(others.begin(), others.end(), 1);
  return others;
}

void UplinkState::count_uploaded(Hello& hello) const {
  for (const Shard& shard : shards_) {
    if (shard.reply && shard.reply->upload)
      hello.slices_moved = hello.slices_moved.value_or(0) + shard.reply->upload->slices;
  }
}

std::uint64_t UplinkState::slices_there(std::size_t shard) const {
  const std::optional<Unfinished>& there = shards_.at(shard).reply.value().upload;
  return there && there->tag == upload_.value().value ? there->slices : 0;
}

UplinkState::Effect UplinkState::hear(std::size_t shard, const Downstream& message, Time now) {
  const auto* reply = std::get_if<HelloReply>(&message);
  if (shards_.at(shard).reply.has_value() == (reply != nullptr))
    throw ProtocolError("a shard must answer the hello first, and only once");
  if (reply != nullptr) {
    shards_[shard].reply = *reply;
    const auto is_answered = [](const Shard& each) { return each.reply.has_value(); };
    const bool is_last = shard > 0 && std::all_of(std::next(shards_.begin()), shards_.end(), is_answered);
    return is_last ? Effect::dial_coordinator : Effect::none;
  }
  if (std::holds_alternative<Answer>(message)) return Effect::none;  // Rows do not go through the machine.
  if (const auto* part = std::get_if<ModelPart>(&message)) return hear_part(shards_[shard], *part);
  if (shard > 0) throw ProtocolError("only shard 0 opens and releases rounds");

  const bool opens = std::holds_alternative<Open>(message);
  if (opens) {
    waiting_.clear();
    opened_at_ = now;
  }
  waiting_.push_back(message);
  if (!opens && !std::holds_alternative<Receipt>(message)) return Effect::none;
  upload_.reset();
  return opens ? Effect::abandon_upload : Effect::finish_upload;
}

UplinkState::Effect UplinkState::hear_part(Shard& shard, const ModelPart& part) {
  if (part.state != ModelPart::State::provisional) shard.part = part;
  if (part.state == ModelPart::State::held || part.candidate <= download_) return Effect::none;
  download_ = part.candidate;
  return Effect::begin_download;
}

std::optional<UplinkState::Delivery> UplinkState::next_delivery(
    const std::function<bool(const ModelPart&)>& is_downloaded) {
  if (waiting_.empty()) return std::nullopt;
  const auto* open = std::get_if<Open>(&waiting_.front());
  const std::optional<Delivery::Kind> kind =
      open != nullptr && !open->continued ? delivery_of(*open, is_downloaded) : Delivery::Kind::message;
  if (!kind) return std::nullopt;
  if (kind == Delivery::Kind::open_with_model) download_ = {};
  Delivery delivery{*kind, std::move(waiting_.front()), opened_at_};
  waiting_.pop_front();
  return delivery;
}

std::optional<UplinkState::Delivery::Kind> UplinkState::delivery_of(
    const Open& open, const std::function<bool(const ModelPart&)>& is_downloaded) const {
  std::size_t held = 0;
  for (const Shard& shard : shards_) {
    if (!shard.part || shard.part->base_version != open.base_version) return std::nullopt;
    held += shard.part->state == ModelPart::State::held ? 1 : 0;
  }
  if (held == shards_.size()) return Delivery::Kind::message;
  if (held > 0) return Delivery::Kind::reconnect;
  const ModelPart& part = shards_.front().part.value();
  if (part.candidate != download_ || !is_downloaded(part)) return std::nullopt;
  return Delivery::Kind::open_with_model;
}

}  // namespace fedring::roles::trainer
