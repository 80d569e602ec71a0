#include "uplink/uplink.hpp"

#include <utility>

#include "channels/framing/port.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::uplink {

using roles::trainer::Told;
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

void Uplink::dial(const roles::trainer::Dial& dial) {
  disconnect();
  if (!downloads_ || downloads_->shards() != dial.shards.size())
    downloads_.emplace(site_, dial.shards.size());
  downloads_->forget_parts();
  dial_ = dial;
  route_.begin_attempt();
  connections_.resize(dial.shards.size());
}

void Uplink::disconnect() {
  end_upload();
  connections_.clear();
  connected_.cancel();
  queries_.fail_all();
  held_back_.clear();
  handing_over_ = false;
}

void Uplink::hang_up() {
  disconnect();
  downloads_.reset();
}

void Uplink::fail(std::size_t shard, const std::string& cause) {
  const std::string text = dial_.shards[shard] + ": " + cause;
  disconnect();
  site_.feed(roles::trainer::UplinkLost{text});
}

void Uplink::connect(std::size_t shard) {
  Downloads& downloads = downloads_.value();
  channels::Link link(route_.dial(shard, dial_.shards[shard]),
                      {site_.port.job, dial_.view.value, static_cast<std::uint16_t>(shard)});
  if (site_.job.steps) link.keep_backlog_short();
  roles::Hello hello = hello_;
  hello.frozen = site_.frozen.hash;
  hello.kept = downloads.kept();
  hello.downloads = downloads.unfinished(shard);
  if (!hello.downloads.empty()) hello.slices_moved = downloads.slices_moved();
  for (const Connection& other : connections_) {
    if (other.hello_reply && other.hello_reply->upload)
      hello.slices_moved = hello.slices_moved.value_or(0) + other.hello_reply->upload->slices;
  }
  link.send_message(roles::encode(roles::Upstream(hello)));
  if (!priorities_.empty()) link.send_message(roles::encode(roles::Upstream(roles::Priorities{priorities_})));
  link.send_heartbeats(site_.loop, site_.job.failure_timeout);
  link.expect_heartbeats(site_.loop, site_.job.failure_timeout);

  channels::SliceLink::Handlers handlers{
      .message = [this, shard](
                     std::string_view text,
                     const auto& rows) { hear(shard, roles::decode<roles::Downstream>(text), rows); },
      .slice =
          [this, shard, &downloads](std::uint64_t tag, const Slice& slice, bool is_encoded) {
            return downloads.land(shard, tag, slice, is_encoded, [this] { pass_on(); });
          },
      .failed =
          [this, shard](const std::string& cause, bool garbage) {
            if (garbage) channels::log_dropped(dial_.shards[shard], cause);
            fail(shard, cause);
          }};
  connections_[shard].link.emplace(std::move(link), downloads.slicing(shard), std::move(handlers));
}

void Uplink::say(const roles::Upstream& message) {
  const std::string text = roles::encode(message);
  for (Connection& connection : connections_) {
    if (connection.link) connection.link->say(text);
  }
}

void Uplink::set_priorities(std::vector<std::uint64_t> priorities) {
  priorities_ = std::move(priorities);
  say(roles::Priorities{priorities_});
}

// Shard 0 is dialled once all others have answered, so the lead can tell who does not reach them all.
void Uplink::tell(const roles::trainer::Tell& tell) {
  if (const auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello_ = *hello;
    for (std::size_t shard = connections_.size() == 1 ? 0 : 1; shard < connections_.size(); ++shard)
      connect(shard);
    return;
  }
  roles::CommitSerial serial;
  if (const auto* begin_commit = std::get_if<roles::BeginCommit>(&tell.message))
    serial = begin_commit->serial;
  if (const auto* commit = std::get_if<roles::Commit>(&tell.message)) serial = commit->serial;
  const bool is_new = serial != serial_;
  if (is_new) end_upload();
  audit_.begin(tell.message);
  say(tell.message);
  if (is_new) upload(serial, tell.tensors);
  if (const auto* delta = std::any_cast<Delta>(&tell.tensors); delta != nullptr && delta->rows)
    send_rows(serial, delta->rows);
}

void Uplink::send_rows(roles::CommitSerial serial, const std::shared_ptr<const table::Bundle>& rows) {
  const auto parts = std::make_shared<std::vector<Buffer>>();
  const auto send_parts = [this, parts, serial] {
    for (std::size_t shard = 0; shard < connections_.size(); ++shard) {
      audit_.add_rows((*parts)[shard].bytes());
      connections_[shard].link.value().say(roles::encode(roles::Upstream(roles::RowUpdate{serial})),
                                           (*parts)[shard]);
    }
  };
  site_.loop.offload(
      [parts, rows, shards = connections_.size()] { *parts = table::encode_for_shards(*rows, shards); },
      uploading_.wrap(send_parts));
}

void Uplink::ask(std::vector<Question> questions, Queries::Done done) {
  if (questions.size() != connections_.size() || !connections_.front().hello_reply)
    return site_.loop.post([done = std::move(done)] { done({}); });
  const roles::QuerySerial serial = queries_.open(connections_.size(), std::move(done));
  for (std::size_t shard = 0; shard < connections_.size(); ++shard) {
    auto& [query, keys] = questions[shard];
    query.serial = serial;
    audit_.note_keys(query.base_version.round, keys.bytes());
    connections_[shard].link.value().say(roles::encode(roles::Upstream(query)), keys);
  }
}

void Uplink::upload(roles::CommitSerial serial, const roles::Payload& tensors) {
  serial_ = serial;
  if (!tensors.has_value()) return;
  const auto* delta = std::any_cast<Delta>(&tensors);
  if (delta != nullptr && !delta->encoded.empty()) {
    for (std::size_t shard = 0; shard < connections_.size(); ++shard) {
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
    for (std::size_t shard = 0; shard < connections_.size(); ++shard) {
      for (const Slice& slice : downloads_.value().slicing(shard).ending_in(offset, bytes))
        send(shard, slice, data);
    }
  }));
  for (std::size_t shard = 0; initial_weights != nullptr && shard < connections_.size(); ++shard) {
    for (const Slice& slice : downloads_.value().slicing(shard).frozen())
      send(shard, slice, initial_weights->frozen.data);
  }
}

// From a GPU, each piece is sent while the next is copied to the host.
std::shared_ptr<Outgoing> Uplink::bring_to_host(const Buffer& live) {
  constexpr std::size_t piece = 4 * channels::chunk_bytes;
  const Buffer host = live.on_device() ? site_.device->staging().take(live.size()) : live;
  auto outgoing = std::make_shared<Outgoing>(host);
  if (!live.on_device()) outgoing->fill(0, live.size());
  for (std::uint64_t offset = 0; live.on_device() && offset < live.size(); offset += piece)
    site_.copy(host.slice(offset, piece), live.slice(offset, piece),
               [outgoing, offset] { outgoing->fill(offset, piece); });
  return outgoing;
}

void Uplink::send(std::size_t shard, const Slice& slice, const Buffer& data, bool is_encoded) {
  auto& [link, hello_reply] = connections_[shard];
  const std::uint64_t tag = serial_.value().value;
  const std::optional<roles::Unfinished>& there = hello_reply.value().upload;
  if (there && there->tag == tag && downloads_.value().slicing(shard).index_of(slice) < there->slices) return;
  const bool has_priority = !priorities_.empty() && slice.kind != Kind::frozen;
  const Buffer bytes = is_encoded ? data.slice(slice.encoded_offset, encoded_bytes_of(slice))
                                  : data.slice(slice.offset, slice.bytes);
  const std::uint64_t offset =
      is_encoded ? slice.encoded_offset : downloads_.value().slicing(shard).address_of(slice);
  link.value().send(tag, slice, bytes, has_priority ? priorities_[slice.entry] : 0, is_encoded,
                    [this, offset, bytes] { audit_.add_slice(offset, bytes.bytes()); });
}

void Uplink::end_upload(bool received) {
  uploading_.cancel();
  const std::optional<roles::CommitSerial> serial = std::exchange(serial_, std::nullopt);
  for (Connection& connection : connections_) {
    if (serial && connection.link) connection.link->withdraw(serial->value);
  }
  audit_.end(received);
}

void Uplink::hear(std::size_t shard, const roles::Downstream& message,
                  const channels::SliceLink::Attachment& rows) {
  const auto* hello_reply = std::get_if<roles::HelloReply>(&message);
  if (connections_[shard].hello_reply.has_value() == (hello_reply != nullptr))
    throw ProtocolError("it is to greet first, and once");
  if (hello_reply != nullptr) {
    connections_[shard].hello_reply = *hello_reply;
    if (shard == 0) route_.confirm_attempt();
    const auto has_greeted = [](const Connection& connection) { return connection.hello_reply.has_value(); };
    if (shard > 0 && std::all_of(std::next(connections_.begin()), connections_.end(), has_greeted))
      connect(0);
    return;
  }
  if (const auto* answer = std::get_if<roles::Answer>(&message)) return queries_.hear(shard, *answer, rows);
  if (const auto* part = std::get_if<roles::ModelPart>(&message)) {
    downloads_.value().announce(shard, *part);
  } else if (shard > 0) {
    throw ProtocolError("only shard 0 opens and releases rounds");
  } else {
    if (std::holds_alternative<roles::Open>(message)) {
      end_upload();  // It is stale.
      held_back_.clear();
      opened_at_ = channels::steady_time();
    }
    if (std::holds_alternative<roles::Receipt>(message)) end_upload(true);
    held_back_.push_back(message);
  }
  pass_on();
}

void Uplink::pass_on() {
  while (!held_back_.empty() && !handing_over_) {
    const roles::Downstream message = held_back_.front();
    const auto* open = std::get_if<roles::Open>(&message);
    const auto state = open != nullptr && !open->continued ? downloads_.value().state_of(open->base_version)
                                                           : Downloads::State::held;
    if (state == Downloads::State::awaited) return;
    if (state == Downloads::State::disputed) return fail(0, "the shards disagree on which model is here");
    held_back_.pop_front();
    state == Downloads::State::whole ? hand_over(*open) : site_.feed(Told{message});
  }
}

void Uplink::hand_over(const roles::Open& open) {
  tensor::Weights model = downloads_.value().take(open.base_version);
  if (const std::uint64_t kept = downloads_.value().kept()) say(roles::DeltaBase{kept});
  const Buffer host = model.live;
  if (site_.device->is_gpu()) model.live = site_.device->memory().take(host.size());
  const auto feed = [this, open, model, began = opened_at_] {
    site_.feed(Told{open, model, channels::steady_time() - began});
  };
  if (!site_.device->is_gpu()) return feed();
  handing_over_ = true;
  site_.copy(model.live, host, connected_.wrap([this, feed] {
    handing_over_ = false;
    feed();
    pass_on();
  }));
}

}  // namespace fedring::uplink
