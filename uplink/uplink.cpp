#include "uplink/uplink.hpp"

#include <utility>

#include "channels/framing/port.hpp"
#include "roles/protocol/wire.hpp"
#include "uplink/masking.hpp"

namespace fedring::uplink {

using roles::trainer::Told;
using roles::trainer::UplinkState;
using tensor::Buffer;
using update::Slice;

namespace {

void require_fragments_of(const job::Job& job, const roles::Downstream& message) {
  const auto is_known = [&](std::uint64_t fragment) { return fragment <= job.fragments(); };
  if (const auto* part = std::get_if<roles::ModelPart>(&message);
      part != nullptr && !is_known(part->fragment))
    throw ProtocolError("it sends a fragment that the job does not have");
  const auto* open = std::get_if<roles::Open>(&message);
  if (open == nullptr) return;
  const auto& previous = open->base_version.previous;
  if (previous.has_value() != job.streaming.has_value() || !is_known(open->base_version.fragment) ||
      (previous && !is_known(previous->fragment)))
    throw ProtocolError("it opens a round for a fragment that the job does not have");
}

}  // namespace

Uplink::Uplink(channels::Loop& loop, const job::Job& job, const job::TrainerId& id,
               const channels::Network& network, ModelMemory memory, Audit& audit, Handlers handlers)
    : loop_(loop),
      job_(job),
      memory_(std::move(memory)),
      audit_(audit),
      handlers_(std::move(handlers)),
      route_(loop, job, id, network, job.failure_timeout + roles::reconnect_time) {}

void Uplink::dial(const roles::trainer::Dial& dial) {
  disconnect();
  if (!downloads_ || downloads_->shards() != dial.shards.size()) {
    std::vector<update::Slicing> slicings;
    slicings.reserve(dial.shards.size());
    for (std::size_t shard = 0; shard < dial.shards.size(); ++shard)
      slicings.emplace_back(memory_.layout, update::cutting_of(job_, shard, dial.shards.size()));
    downloads_.emplace(std::move(slicings), memory_,
                       Downloads::Handlers{.completed = [this] { deliver(); },
                                           .offload = std::bind_front(&channels::Loop::offload, &loop_),
                                           .observer = handlers_.observer,
                                           .add_unmasked = job_.sends_masked_sums() ? add_unmasked : nullptr,
                                           .refused = std::bind_front(&Uplink::refuse, this)});
  }
  if (dial.held.model) downloads_->start_from(dial.held.base_version, *dial.held.model);
  state_.dial(dial.shards.size());
  dial_ = {dial.shards, dial.view};
  route_.begin_attempt();
  links_.resize(dial.shards.size());
}

void Uplink::disconnect() {
  stop_sending(state_.upload(), false);
  state_.disconnect();
  links_.clear();
  queries_.fail_all();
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

void Uplink::refuse(std::size_t shard, const std::string& cause) {
  channels::log_dropped(dial_.shards[shard], cause);
  if (!links_.empty()) fail(shard, cause);
}

void Uplink::connect(std::size_t shard) {
  Downloads& downloads = downloads_.value();
  channels::Link link(route_.dial(shard, dial_.shards[shard]),
                      {channels::job_tag(job_.name), dial_.view.value, static_cast<std::uint16_t>(shard)});
  if (job_.steps) link.keep_backlog_short();
  roles::Hello hello = hello_;
  downloads.describe(shard, hello);
  state_.count_uploaded(hello);
  link.send_message(roles::encode(roles::Upstream(hello)));
  if (!priorities_.empty()) link.send_message(roles::encode(roles::Upstream(roles::Priorities{priorities_})));
  link.send_heartbeats(loop_, job_.failure_timeout);
  link.expect_heartbeats(loop_, job_.failure_timeout);

  channels::SliceLink::Handlers handlers{
      .message = [this, shard](
                     std::string_view text,
                     const auto& rows) { hear(shard, roles::decode<roles::Downstream>(text), rows); },
      .slice = [shard, &downloads](std::uint64_t tag, const Slice& slice,
                                   bool is_encoded) { return downloads.land(shard, tag, slice, is_encoded); },
      .failed =
          [this, shard](const std::string& cause, bool is_malformed) {
            if (is_malformed) channels::log_dropped(dial_.shards[shard], cause);
            fail(shard, cause);
          }};
  links_[shard].emplace(std::move(link), downloads.slicing(shard), std::move(handlers),
                        channels::SliceLink::End::committer);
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
  if (std::holds_alternative<roles::secure::Reply>(tell.message))
    return links_.front().value().say(roles::encode(tell.message));
  const roles::AnnouncedUpload announced = roles::upload_announced_by(tell.message).value();
  const roles::CommitSerial serial = announced.serial;
  const std::optional<roles::CommitSerial> before = state_.upload();
  const bool is_new = state_.begin_upload(announced);
  if (is_new) stop_sending(before, false);
  audit_.begin(tell.message);
  say(serial ? tell.message : roles::InitialWeights{memory_.frozen.digest()});
  if (!tell.update) return;
  const bool is_private = tell.masking || tell.scale != 1;
  for (std::size_t shard = 0; is_new && shard < links_.size(); ++shard) {
    const std::span<const Slice> slices = slices_to_send(shard, announced);
    if (is_private) {
      upload_private(shard, slices, std::make_shared<const roles::trainer::Tell>(tell));
    } else if (!tell.update->filling) {
      upload(shard, slices, *tell.update);
    }
  }
  if (is_new && tell.update->filling) upload_as_filled(*tell.update);
  if (is_new && !serial) upload_frozen();
  if (tell.update->rows) send_rows(serial, tell.update->rows);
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
  if (questions.size() != links_.size() || !state_.has_replied(0))
    return loop_.post([done = std::move(done)] { done({}); });
  const roles::QuerySerial serial = queries_.open(links_.size(), std::move(done));
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    auto& [query, keys] = questions[shard];
    query.serial = serial;
    audit_.note_keys(query.base_version.round, keys.bytes());
    links_[shard].value().say(roles::encode(roles::Upstream(query)), keys);
  }
}

std::span<const Slice> Uplink::slices_to_send(std::size_t shard,
                                              const roles::AnnouncedUpload& announced) const {
  const update::Slicing& slicing = downloads_.value().slicing(shard);
  const std::size_t first = std::min<std::size_t>(state_.slices_there(shard), slicing.live().size());
  return announced.serial ? slicing.of_fragment(announced.base_version.fragment, first)
                          : slicing.live().subspan(first);
}

void Uplink::upload(std::size_t shard, std::span<const Slice> slices, const update::Update& update) {
  if (update.whole && update.encoded.empty()) {
    // The function keeps the store alive for as long as slices are read from it.
    const auto send_next = [this, shard, store = update.whole](const Slice& slice, const Buffer& data,
                                                               const auto& leaving) {
      send(shard, slice, data, false, leaving);
    };
    return read_in_turn(*update.whole, slices, uploading_.wrap(send_next));
  }
  for (const Slice& slice : slices) {
    send(shard, slice,
         update.encoded.empty() ? update.values.slice(slice.offset, slice.bytes)
                                : update.encoded.slice(slice.encoded_offset, encoded_bytes_of(slice)),
         !update.encoded.empty());
  }
}

// The update's `filling` keeps the function, which therefore must not keep the update.
void Uplink::upload_as_filled(const update::Update& update) {
  update.filling->watch(
      uploading_.wrap([this, values = update.values](std::uint64_t offset, std::uint64_t bytes) {
        for (std::size_t shard = 0; shard < links_.size(); ++shard) {
          for (const Slice& slice : downloads_.value().slicing(shard).ending_in(offset, bytes)) {
            if (slice.index >= state_.slices_there(shard))
              send(shard, slice, values.slice(slice.offset, slice.bytes), false);
          }
        }
      }));
}

// Each slice is clipped and masked while the one before is on the wire, so no copy of the whole delta is
// made.
void Uplink::upload_private(std::size_t shard, std::span<const Slice> slices,
                            const std::shared_ptr<const roles::trainer::Tell>& tell) {
  if (slices.empty()) return;
  const Slice& slice = slices.front();
  const update::Update& update = *tell->update;
  const Buffer values =
      update.whole ? Buffer::unpooled(slice.bytes) : update.values.slice(slice.offset, slice.bytes);
  const Buffer out = private_slices_.take(channels::chunk_bytes).slice(0, encoded_bytes_of(slice));
  const auto convert = [tell, slice, values, out] {
    tell->masking ? mask(*tell->masking, tell->scale, slice, values.bytes(), out.bytes())
                  : tensor::scale(slice.dtype, out.bytes(), values.bytes(), tell->scale);
  };
  const channels::Callback send_it = uploading_.wrap([=, this] {
    send(shard, slices.front(), out, tell->masking.has_value(),
         uploading_.wrap([=, this] { upload_private(shard, slices.subspan(1), tell); }));
  });
  const channels::Callback go_on =
      uploading_.wrap([this, convert, send_it] { loop_.offload(convert, send_it); });
  update.whole ? update.whole->read(slice.offset, values, go_on) : go_on();
}

// An aggregator that dies before its first checkpoint asks for initial weights again.
void Uplink::upload_frozen() {
  if (memory_.frozen.is_overwritten()) {
    throw RunError(
        "it is asked for the initial weights, and an aggregator that has since ended has replaced "
        "its frozen tensors; start it again");
  }
  downloads_.value().forget_frozen();
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    const update::Slicing& slicing = downloads_.value().slicing(shard);
    const std::size_t first =
        std::clamp<std::size_t>(state_.slices_there(shard), slicing.live().size(), slicing.all().size());
    read_in_turn(memory_.frozen, slicing.all().subspan(first),
                 uploading_.wrap([this, shard](const Slice& slice, const Buffer& data, const auto& leaving) {
                   send(shard, slice, data, false, leaving);
                 }));
  }
}

void Uplink::send(std::size_t shard, const Slice& slice, const Buffer& data, bool is_encoded,
                  const channels::Callback& leaving) {
  const bool has_priority = !priorities_.empty() && slice.kind != Kind::frozen;
  const std::uint64_t offset =
      is_encoded ? slice.encoded_offset : downloads_.value().slicing(shard).address_of(slice);
  const auto audit = [this, offset, data, leaving] {
    audit_.add_slice(offset, data.bytes());
    if (leaving) leaving();
  };
  links_[shard].value().send(
      state_.upload().value().value, slice, data,
      {.priority = has_priority ? priorities_[slice.entry] : 0, .is_encoded = is_encoded, .leaving = audit});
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
  require_fragments_of(job_, message);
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
  if (part != nullptr) downloads_.value().note_part(shard, *part);
  if (shard == 0 && std::holds_alternative<roles::HelloReply>(message)) route_.confirm_attempt();
  if (const auto* answer = std::get_if<roles::Answer>(&message)) queries_.hear(shard, *answer, rows);
  deliver();
}

void Uplink::deliver() {
  const auto is_downloaded = [this](const roles::ModelPart& part) {
    return downloads_.value().is_whole(part);
  };
  while (const auto delivery = state_.next_delivery(is_downloaded)) {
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
  const roles::Bytes digest = downloads_.value().secure_digest();
  const roles::ModelId model = downloads_.value().take(open.base_version);
  if (const std::uint64_t kept = downloads_.value().kept()) say(roles::DeltaBase{kept});
  handlers_.feed(Told{open, model, channels::steady_time() - opened_at, digest});
}

}  // namespace fedring::uplink
