#include "uplink/uplink.hpp"

#include <utility>

#include "channels/framing/port.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::uplink {

using roles::trainer::Told;
using roles::trainer::UplinkState;
using tensor::Buffer;
using tensor::Slice;

void Outgoing::fill(std::uint64_t offset, std::uint64_t bytes) {
  filled_.emplace_back(offset, bytes);
  if (watcher_) watcher_(data_, offset, bytes);
}

void Outgoing::watch(Watcher watcher) {
  watcher_ = std::move(watcher);
  for (const auto& [offset, bytes] : filled_) watcher_(data_, offset, bytes);
}

Uplink::Uplink(channels::Loop& loop, const job::Job& job, const job::TrainerId& id,
               const channels::Network& network, ModelMemory& memory, Audit& audit, Handlers handlers)
    : loop_(loop),
      job_(job),
      memory_(memory),
      audit_(audit),
      handlers_(std::move(handlers)),
      route_(loop, job, id, network, job.failure_timeout + roles::reconnect_time) {}

void Uplink::dial(const roles::trainer::Dial& dial) {
  disconnect();
  if (!downloads_ || downloads_->shards() != dial.shards.size())
    downloads_.emplace(job_, memory_, handlers_.observer, dial.shards.size());
  state_.dial(dial.shards.size());
  dial_ = dial;
  route_.begin_attempt();
  links_.resize(dial.shards.size());
}

void Uplink::disconnect() {
  stop_sending(state_.upload(), false);
  state_.disconnect();
  links_.clear();
  connected_.cancel();
  queries_.fail_all();
  is_copying_to_device_ = false;
}

void Uplink::hang_up() {
  disconnect();
  state_ = {};
  downloads_.reset();
}

void Uplink::fail(std::size_t shard, const std::string& cause) {
  const std::string text = dial_.shards[shard] + ": " + cause;
  disconnect();
  handlers_.feed(roles::trainer::UplinkLost{text});
}

void Uplink::connect(std::size_t shard) {
  Downloads& downloads = downloads_.value();
  channels::Link link(route_.dial(shard, dial_.shards[shard]),
                      {channels::job_tag(job_.name), dial_.view.value, static_cast<std::uint16_t>(shard)});
  if (job_.steps) link.keep_backlog_short();
  roles::Hello hello = hello_;
  hello.frozen = memory_.frozen().hash;
  hello.kept = downloads.kept();
  hello.downloads = downloads.unfinished(shard);
  if (!hello.downloads.empty()) hello.slices_moved = downloads.slices_moved();
  for (std::size_t other = 0; other < links_.size(); ++other) {
    if (const auto& reply = state_.reply_of(other); reply && reply->upload)
      hello.slices_moved = hello.slices_moved.value_or(0) + reply->upload->slices;
  }
  link.send_message(roles::encode(roles::Upstream(hello)));
  if (!priorities_.empty()) link.send_message(roles::encode(roles::Upstream(roles::Priorities{priorities_})));
  link.send_heartbeats(loop_, job_.failure_timeout);
  link.expect_heartbeats(loop_, job_.failure_timeout);

  channels::SliceLink::Handlers handlers{
      .message = [this, shard](
                     std::string_view text,
                     const auto& rows) { hear(shard, roles::decode<roles::Downstream>(text), rows); },
      .slice =
          [this, shard, &downloads](std::uint64_t tag, const Slice& slice, bool is_encoded) {
            return downloads.land(shard, tag, slice, is_encoded, [this] { deliver(); });
          },
      .failed =
          [this, shard](const std::string& cause, bool is_malformed) {
            if (is_malformed) channels::log_dropped(dial_.shards[shard], cause);
            fail(shard, cause);
          }};
  links_[shard].emplace(std::move(link), downloads.slicing(shard), std::move(handlers));
}

void Uplink::say(const roles::Upstream& message) {
  const std::string text = roles::encode(message);
  for (std::optional<channels::SliceLink>& link : links_) {
    if (link) link->say(text);
  }
}

void Uplink::set_priorities(std::vector<std::uint64_t> priorities) {
  priorities_ = std::move(priorities);
  say(roles::Priorities{priorities_});
}

void Uplink::tell(const roles::trainer::Tell& tell) {
  if (const auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello_ = *hello;
    for (const std::size_t shard : state_.first_shards()) connect(shard);
    return;
  }
  const roles::AnnouncedUpload announced = roles::upload_announced_by(tell.message).value();
  const roles::CommitSerial serial = announced.serial;
  const std::optional<roles::CommitSerial> before = state_.upload();
  const bool is_new = state_.begin_upload(announced);
  if (is_new) stop_sending(before, false);
  audit_.begin(tell.message);
  say(tell.message);
  if (is_new) upload(tell.tensors);
  if (const auto* delta = std::any_cast<Delta>(&tell.tensors); delta != nullptr && delta->rows)
    send_rows(serial, delta->rows);
}

void Uplink::send_rows(roles::CommitSerial serial, const std::shared_ptr<const table::Bundle>& rows) {
  const auto parts = std::make_shared<std::vector<Buffer>>();
  const auto send_parts = [this, parts, serial] {
    for (std::size_t shard = 0; shard < links_.size(); ++shard) {
      audit_.add_rows((*parts)[shard].bytes());
      links_[shard].value().say(roles::encode(roles::Upstream(roles::RowUpdate{serial})), (*parts)[shard]);
    }
  };
  loop_.offload([parts, rows, shards = links_.size()] { *parts = table::encode_for_shards(*rows, shards); },
                uploading_.wrap(send_parts));
}

void Uplink::ask(std::vector<Question> questions, Queries::Done done) {
  if (questions.size() != links_.size() || !state_.reply_of(0))
    return loop_.post([done = std::move(done)] { done({}); });
  const roles::QuerySerial serial = queries_.open(links_.size(), std::move(done));
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    auto& [query, keys] = questions[shard];
    query.serial = serial;
    audit_.note_keys(query.base_version.round, keys.bytes());
    links_[shard].value().say(roles::encode(roles::Upstream(query)), keys);
  }
}

void Uplink::upload(const roles::Payload& tensors) {
  if (!tensors.has_value()) return;
  const auto* delta = std::any_cast<Delta>(&tensors);
  if (delta != nullptr && !delta->encoded.empty()) {
    for (std::size_t shard = 0; shard < links_.size(); ++shard) {
      for (const Slice& slice : downloads_.value().slicing(shard).live())
        send(shard, slice, delta->encoded, true);
    }
    return;
  }
  const auto* initial_weights = std::any_cast<tensor::Weights>(&tensors);
  const auto* begun = std::any_cast<std::shared_ptr<Outgoing>>(&tensors);
  const std::shared_ptr<Outgoing> outgoing =
      begun != nullptr ? *begun
                       : bring_to_host(initial_weights != nullptr ? initial_weights->live
                                                                  : std::any_cast<Delta>(tensors).mean);
  outgoing->watch(uploading_.wrap([this](const Buffer& data, std::uint64_t offset, std::uint64_t bytes) {
    for (std::size_t shard = 0; shard < links_.size(); ++shard) {
      for (const Slice& slice : downloads_.value().slicing(shard).ending_in(offset, bytes))
        send(shard, slice, data);
    }
  }));
  for (std::size_t shard = 0; initial_weights != nullptr && shard < links_.size(); ++shard) {
    for (const Slice& slice : downloads_.value().slicing(shard).frozen())
      send(shard, slice, initial_weights->frozen.data);
  }
}

// From a GPU, each piece is sent while the next is copied to the host.
std::shared_ptr<Outgoing> Uplink::bring_to_host(const Buffer& live) {
  constexpr std::size_t piece = 4 * channels::chunk_bytes;
  const Buffer host = live.on_device() ? memory_.device().staging().take(live.size()) : live;
  auto outgoing = std::make_shared<Outgoing>(host);
  if (!live.on_device()) outgoing->fill(0, live.size());
  for (std::uint64_t offset = 0; live.on_device() && offset < live.size(); offset += piece)
    memory_.copy(host.slice(offset, piece), live.slice(offset, piece),
                 [outgoing, offset] { outgoing->fill(offset, piece); });
  return outgoing;
}

void Uplink::send(std::size_t shard, const Slice& slice, const Buffer& data, bool is_encoded) {
  const std::uint64_t tag = state_.upload().value().value;
  const std::optional<roles::Unfinished>& there = state_.reply_of(shard).value().upload;
  if (there && there->tag == tag && downloads_.value().slicing(shard).index_of(slice) < there->slices) return;
  const bool has_priority = !priorities_.empty() && slice.kind != Kind::frozen;
  const Buffer bytes = is_encoded ? data.slice(slice.encoded_offset, encoded_bytes_of(slice))
                                  : data.slice(slice.offset, slice.bytes);
  const std::uint64_t offset =
      is_encoded ? slice.encoded_offset : downloads_.value().slicing(shard).address_of(slice);
  links_[shard].value().send(tag, slice, bytes, has_priority ? priorities_[slice.entry] : 0, is_encoded,
                             [this, offset, bytes] { audit_.add_slice(offset, bytes.bytes()); });
}

void Uplink::stop_sending(std::optional<roles::CommitSerial> serial, bool is_received) {
  uploading_.cancel();
  for (std::optional<channels::SliceLink>& link : links_) {
    if (serial && link) link->withdraw(serial->value);
  }
  audit_.end(is_received);
}

void Uplink::hear(std::size_t shard, const roles::Downstream& message,
                  const channels::SliceLink::Attachment& rows) {
  const std::optional<roles::CommitSerial> serial = state_.upload();
  const auto* part = std::get_if<roles::ModelPart>(&message);
  if (part != nullptr) downloads_.value().expect(*part);
  switch (state_.hear(shard, message, channels::steady_time())) {
    case UplinkState::Effect::none:
      break;
    case UplinkState::Effect::dial_coordinator:
      connect(0);
      break;
    case UplinkState::Effect::begin_download:
      downloads_.value().begin_model(std::get<roles::ModelPart>(message));
      break;
    case UplinkState::Effect::abandon_upload:
      stop_sending(serial, false);
      break;
    case UplinkState::Effect::finish_upload:
      stop_sending(serial, true);
  }
  if (shard == 0 && std::holds_alternative<roles::HelloReply>(message)) route_.confirm_attempt();
  if (const auto* answer = std::get_if<roles::Answer>(&message)) queries_.hear(shard, *answer, rows);
  deliver();
}

void Uplink::deliver() {
  const auto is_downloaded = [this](const roles::ModelPart& part) {
    return downloads_.value().is_whole(part);
  };
  while (const auto delivery = is_copying_to_device_ ? std::nullopt : state_.next_delivery(is_downloaded)) {
    switch (delivery->kind) {
      case UplinkState::Delivery::Kind::message:
        handlers_.feed(Told{delivery->message});
        break;
      case UplinkState::Delivery::Kind::open_with_model:
        deliver_with_model(std::get<roles::Open>(delivery->message), delivery->opened_at);
        break;
      case UplinkState::Delivery::Kind::reconnect:
        return fail(0, "the shards disagree on which model is here");
    }
  }
}

void Uplink::deliver_with_model(const roles::Open& open, roles::Time opened_at) {
  tensor::Weights model = downloads_.value().take(open.base_version);
  if (const std::uint64_t kept = downloads_.value().kept()) say(roles::DeltaBase{kept});
  const Buffer host = model.live;
  if (memory_.device().is_gpu()) model.live = memory_.device().memory().take(host.size());
  const auto feed = [this, open, model, opened_at] {
    handlers_.feed(Told{open, model, channels::steady_time() - opened_at});
  };
  if (!memory_.device().is_gpu()) return feed();
  is_copying_to_device_ = true;
  memory_.copy(model.live, host, connected_.wrap([this, feed] {
    is_copying_to_device_ = false;
    feed();
    deliver();
  }));
}

}  // namespace fedring::uplink
