#include "orchestrator/simulation/processes/simulated_uplink.hpp"

namespace fedring::simulation {

using roles::trainer::UplinkState;

void SimulatedUplink::dial(const roles::trainer::Dial& dial) {
  disconnect();
  state_.dial(dial.shards.size());
  for (const std::string& address : dial.shards) connections_.push_back({address});
}

void SimulatedUplink::disconnect() {
  state_.disconnect();
  connections_.clear();
  uploading_.cancel();
}

void SimulatedUplink::hang_up() {
  disconnect();
  state_ = {};
  download_ = {};
}

void SimulatedUplink::fail() {
  disconnect();
  feed_(roles::trainer::UplinkLost{"a shard: connection reset"});
}

void SimulatedUplink::connect(std::size_t shard) {
  Connection& connection = connections_[shard];
  const auto listener = env_.shards.find(connection.address);
  connection.shard = listener == env_.shards.end() ? nullptr : listener->second;
  auto [near, far] =
      env_.network.connect(process_, connection.shard != nullptr ? connection.shard->process() : env_.nobody);
  connection.socket.emplace(std::move(near)).on_close([this] { fail(); });
  if (connection.shard == nullptr) return;
  connection.link =
      connection.shard->accept(std::move(far), [this, shard](const SimulatedShard::Downward& message) {
        if (const auto* slices = std::get_if<SimulatedShard::Slices>(&message)) return land(shard, *slices);
        hear(shard, std::get<roles::Downstream>(message));
      });
  say(connection, hello_);
}

void SimulatedUplink::say(const Connection& connection, const roles::Upstream& message) {
  connection.socket.value().send(
      [shard = connection.shard, link = connection.link, message] { shard->hear(link, message); });
}

void SimulatedUplink::tell(const roles::trainer::Tell& tell) {
  if (const auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello_ = *hello;
    for (const std::size_t shard : state_.first_shards()) connect(shard);
    return;
  }
  for (const Connection& connection : connections_) say(connection, tell.message);
  const roles::AnnouncedUpload announced = roles::upload_announced_by(tell.message).value();
  if (!state_.begin_upload(announced)) return;
  uploading_.cancel();
  if (const auto* pending = std::any_cast<std::shared_ptr<PendingGradient>>(&tell.tensors)) {
    (*pending)->watch(uploading_.wrap(
        [this, serial = announced.serial](const Symbol& gradient) { upload(serial, gradient); }));
  } else if (tell.tensors.has_value()) {
    upload(announced.serial, symbol_in(tell.tensors));
  }
}

void SimulatedUplink::upload(roles::CommitSerial serial, const Symbol& tensors) {
  for (const Connection& connection : connections_) {
    connection.socket.value().send([shard = connection.shard, link = connection.link, serial,
                                    tensors] { shard->land(link, serial, tensors); },
                                   env_.transfer_time());
  }
}

void SimulatedUplink::hear(std::size_t shard, const roles::Downstream& message) {
  switch (state_.hear(shard, message, env_.world.now())) {
    case UplinkState::Effect::none:
      break;
    case UplinkState::Effect::dial_coordinator:
      connect(0);
      break;
    case UplinkState::Effect::begin_download:
      download_ = {std::get<roles::ModelPart>(message)};
      break;
    case UplinkState::Effect::abandon_upload:
    case UplinkState::Effect::finish_upload:
      uploading_.cancel();
  }
  deliver();
}

void SimulatedUplink::land(std::size_t shard, const SimulatedShard::Slices& slices) {
  if (slices.candidate != download_.of.candidate) return;
  download_.parts[shard] = slices.bits;
  if (const auto model = downloaded(); model && user_ != nullptr)
    user_->offer_early(download_.of.base_version.round, *model);
  deliver();
}

std::optional<Symbol> SimulatedUplink::downloaded() const {
  if (download_.parts.size() < connections_.size()) return std::nullopt;
  Symbol model;
  for (const auto& [shard, bits] : download_.parts) model.bits += bits;
  return model;
}

void SimulatedUplink::deliver() {
  const auto is_downloaded = [this](const roles::ModelPart&) { return downloaded().has_value(); };
  while (const auto delivery = state_.next_delivery(is_downloaded)) {
    if (delivery->kind == UplinkState::Delivery::Kind::reconnect) return fail();
    roles::trainer::Told told{delivery->message};
    if (delivery->kind == UplinkState::Delivery::Kind::open_with_model) {
      told = {told.message, downloaded().value(), env_.world.now() - delivery->opened_at};
      download_ = {};
    }
    feed_(told);
  }
}

}  // namespace fedring::simulation
