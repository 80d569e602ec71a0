#include "orchestrator/simulation/processes/simulated_uplink.hpp"

namespace fedring::simulation {

using roles::trainer::UplinkState;

namespace {

void add_simulated_sum(const roles::secure::Unmasking& /*unmasking*/, const tensor::Section& /*section*/,
                       tensor::Out next, tensor::In before) {
  *reinterpret_cast<std::uint64_t*>(next.data()) += *reinterpret_cast<const std::uint64_t*>(before.data());
}

}  // namespace

void SimulatedUplink::dial(const roles::trainer::Dial& dial) {
  disconnect();
  if (!downloads_)
    downloads_.emplace(env_.model.slicings(dial.shards.size()),
                       uplink::ModelMemory::whole(env_.model.layout(), env_.memory, frozen_),
                       uplink::Downloads::Handlers{
                           .completed = [this] { deliver(); },
                           .offload = std::bind_front(&SimulatedUplink::offload, this),
                           .observer = observer_,
                           .add_unmasked = env_.job.sends_masked_sums() ? add_simulated_sum : nullptr});
  if (dial.held.model) downloads_->start_from(dial.held.base_version, *dial.held.model);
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
  downloads_.reset();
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
  near.on_close([this] { fail(); });
  connection.link = std::make_unique<SimulatedLink>(env_, process_, std::move(near),
                                                    downloads_.value().slicing(shard).live().size());
  if (connection.shard == nullptr) return;
  connection.id =
      connection.shard->accept(std::move(far), [this, shard](const SimulatedShard::Downward& message) {
        if (const auto* slice = std::get_if<SimulatedShard::ModelSlice>(&message)) return land(shard, *slice);
        hear(shard, std::get<roles::Downstream>(message));
      });
  roles::Hello hello = hello_;
  downloads_.value().describe(shard, hello);
  state_.count_uploaded(hello);
  say(connection, hello);
}

void SimulatedUplink::say(const Connection& connection, const roles::Upstream& message) {
  connection.link->say([shard = connection.shard, id = connection.id, message] { shard->hear(id, message); });
}

void SimulatedUplink::tell(const roles::trainer::Tell& tell) {
  if (const auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello_ = *hello;
    for (const std::size_t shard : state_.first_shards()) connect(shard);
    return;
  }
  if (std::holds_alternative<roles::secure::Reply>(tell.message))
    return say(connections_.front(), tell.message);
  const std::optional<roles::CommitSerial> before = state_.upload();
  const roles::AnnouncedUpload announced = roles::upload_announced_by(tell.message).value();
  const bool is_new = state_.begin_upload(announced);
  if (is_new) stop_sending(before);
  for (const Connection& connection : connections_) say(connection, tell.message);
  if (!is_new || !tell.update) return;
  Symbol sent = symbol_in(tell.update);
  sent.bits = sent.encoded.value_or(sent.bits);
  const auto send_range = [this, sent, fragment = announced.base_version.fragment](std::uint64_t offset,
                                                                                   std::uint64_t bytes) {
    upload(sent, fragment, offset, bytes);
  };
  tell.update->filling ? tell.update->filling->watch(uploading_.wrap(send_range))
                       : send_range(0, env_.model.layout().live.bytes());
}

void SimulatedUplink::upload(const Symbol& update, std::uint64_t fragment, std::uint64_t offset,
                             std::uint64_t bytes) {
  const roles::CommitSerial serial = state_.upload().value();
  for (std::size_t shard = 0; shard < connections_.size(); ++shard) {
    const update::Slicing& slicing = downloads_.value().slicing(shard);
    for (const update::Slice& slice : slicing.ending_in(offset, bytes)) {
      const std::size_t index = slice.index;
      if (index < state_.slices_there(shard) || (serial && slice.fragment != fragment)) continue;
      const Connection& connection = connections_[shard];
      connection.link->send(serial.value, [to = connection.shard, id = connection.id, serial, index, update] {
        to->land(id, serial, index, update);
      });
    }
  }
}

void SimulatedUplink::stop_sending(std::optional<roles::CommitSerial> serial) {
  uploading_.cancel();
  for (const Connection& connection : connections_) {
    if (serial && connection.link) connection.link->withdraw(serial->value);
  }
}

void SimulatedUplink::hear(std::size_t shard, const roles::Downstream& message) {
  const std::optional<roles::CommitSerial> serial = state_.upload();
  const auto* part = std::get_if<roles::ModelPart>(&message);
  if (part != nullptr) downloads_.value().expect(*part);
  switch (state_.hear(shard, message, env_.world.now())) {
    case UplinkState::Effect::none:
      break;
    case UplinkState::Effect::dial_coordinator:
      connect(0);
      break;
    case UplinkState::Effect::begin_download:
      downloads_.value().begin_model(std::get<roles::ModelPart>(message));
      break;
    case UplinkState::Effect::abandon_upload:
    case UplinkState::Effect::finish_upload:
      stop_sending(serial);
  }
  if (part != nullptr) downloads_.value().note_part(shard, *part);
  deliver();
}

void SimulatedUplink::land(std::size_t shard, const SimulatedShard::ModelSlice& slice) {
  uplink::Downloads& downloads = downloads_.value();
  const auto destination =
      downloads.land(shard, slice.candidate.value, downloads.slicing(shard)[slice.index], slice.is_masked);
  if (!destination) return;
  set_word(destination->place, 0, slice.word);
  destination->arrived([] {});
}

void SimulatedUplink::offload(const Callback& work, const Callback& done) {
  env_.world.after(env_.world.between({}, env_.pace() / 50), process_, [work, done] {
    work();
    done();
  });
}

void SimulatedUplink::deliver() {
  const auto is_downloaded = [this](const roles::ModelPart& part) {
    return downloads_.value().is_whole(part);
  };
  while (const auto delivery = state_.next_delivery(is_downloaded)) {
    if (delivery->kind == UplinkState::Delivery::Kind::reconnect) return fail();
    roles::trainer::Told told{delivery->message};
    if (delivery->kind == UplinkState::Delivery::Kind::open_with_model) {
      told.model = downloads_.value().take(std::get<roles::Open>(told.message).base_version);
      told.download_time = env_.world.now() - delivery->opened_at;
      for (const Connection& connection : connections_) {
        if (const std::uint64_t kept = downloads_.value().kept()) say(connection, roles::DeltaBase{kept});
      }
    }
    feed_(told);
  }
}

}  // namespace fedring::simulation
