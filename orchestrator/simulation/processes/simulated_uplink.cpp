#include "orchestrator/simulation/processes/simulated_uplink.hpp"

#include <utility>

namespace fedring::simulation {

using roles::ModelPart;
using roles::trainer::Told;

void SimulatedUplink::dial(const roles::trainer::Dial& dial) {
  hang_up();
  for (const std::string& address : dial.shards) lanes_.push_back({address});
}

void SimulatedUplink::hang_up() {
  lanes_.clear();
  uploading_.reset();
  held_back_.clear();
  newest_ = {};
  parts_.clear();
}

void SimulatedUplink::fail() {
  hang_up();
  feed_(roles::trainer::UplinkLost{"a shard: connection reset"});
}

void SimulatedUplink::connect(std::size_t index) {
  Lane& lane = lanes_[index];
  const auto listener = env_.shards.find(lane.address);
  lane.shard = listener == env_.shards.end() ? nullptr : listener->second;
  auto [near, far] =
      env_.network.connect(process_, lane.shard != nullptr ? lane.shard->process() : env_.nobody);
  lane.socket.emplace(std::move(near)).on_close([this] { fail(); });
  if (lane.shard == nullptr) return;
  lane.link = lane.shard->accept(std::move(far), [this, index](const SimulatedShard::Downward& message) {
    if (const auto* slices = std::get_if<SimulatedShard::Slices>(&message)) return land(index, *slices);
    hear(index, std::get<roles::Downstream>(message));
  });
  say(lane, hello_);
}

void SimulatedUplink::say(const Lane& lane, const roles::Upstream& message) {
  lane.socket.value().send([shard = lane.shard, link = lane.link, message] { shard->hear(link, message); });
}

void SimulatedUplink::tell(const roles::trainer::Tell& tell) {
  if (const auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello_ = *hello;
    for (std::size_t index = lanes_.size() == 1 ? 0 : 1; index < lanes_.size(); ++index) connect(index);
    return;
  }
  for (const Lane& lane : lanes_) say(lane, tell.message);
  roles::CommitSerial serial;
  if (const auto* begin_commit = std::get_if<roles::BeginCommit>(&tell.message))
    serial = begin_commit->serial;
  if (const auto* commit = std::get_if<roles::Commit>(&tell.message)) serial = commit->serial;
  if (uploading_ && *uploading_ == serial) return;
  uploading_ = std::make_shared<roles::CommitSerial>(serial);
  if (const auto* begun = std::any_cast<std::shared_ptr<Filling>>(&tell.tensors)) {
    (*begun)->watch([this, wanted = std::weak_ptr(uploading_), serial](const Symbol& gradient) {
      if (!wanted.expired()) upload(serial, gradient);
    });
  } else if (tell.tensors.has_value()) {
    upload(serial, symbol_in(tell.tensors));
  }
}

void SimulatedUplink::upload(roles::CommitSerial serial, const Symbol& tensors) {
  for (const Lane& lane : lanes_) {
    lane.socket.value().send(
        [shard = lane.shard, link = lane.link, serial, tensors] { shard->land(link, serial, tensors); },
        env_.transfer_time());
  }
}

void SimulatedUplink::hear(std::size_t index, const roles::Downstream& message) {
  if (std::holds_alternative<roles::HelloReply>(message)) {
    lanes_[index].greeted = true;
    if (index > 0 && std::all_of(std::next(lanes_.begin()), lanes_.end(), std::mem_fn(&Lane::greeted)))
      connect(0);
    return;
  }
  if (const auto* part = std::get_if<ModelPart>(&message)) {
    if (part->state != ModelPart::State::provisional) lanes_[index].part = *part;
    if (part->state != ModelPart::State::held && part->candidate > newest_.candidate) {
      newest_ = *part;
      parts_.clear();
    }
  } else {
    if (std::holds_alternative<roles::Open>(message)) {
      uploading_.reset();
      held_back_.clear();
      opened_at_ = env_.world.now();
    }
    held_back_.push_back(message);
  }
  pass_on();
}

void SimulatedUplink::land(std::size_t index, const SimulatedShard::Slices& slices) {
  if (slices.candidate != newest_.candidate) return;
  parts_[index] = slices.bits;
  if (const auto model = downloaded(); model && user_ != nullptr)
    user_->offer_early(newest_.base_version.round, *model);
  pass_on();
}

std::optional<Symbol> SimulatedUplink::downloaded() const {
  if (parts_.size() < lanes_.size()) return std::nullopt;
  Symbol model;
  for (const auto& [index, bits] : parts_) model.bits += bits;
  return model;
}

void SimulatedUplink::pass_on() {
  while (!held_back_.empty()) {
    Told told{held_back_.front()};
    if (const auto* open = std::get_if<roles::Open>(&told.message); open != nullptr && !open->continued) {
      std::size_t held = 0;
      for (const Lane& lane : lanes_) {
        if (!lane.part || lane.part->base_version != open->base_version) return;
        held += lane.part->state == ModelPart::State::held ? 1 : 0;
      }
      if (held > 0 && held < lanes_.size()) return fail();
      if (held == 0) {
        const auto model = downloaded();
        if (!model || newest_.candidate != lanes_.front().part.value().candidate) return;
        told = {told.message, *model, env_.world.now() - opened_at_};
      }
    }
    held_back_.pop_front();
    feed_(told);
  }
}

}  // namespace fedring::simulation
