#include "channels/framing/slice_link.hpp"

#include <utility>

namespace fedring::channels {

using tensor::Buffer;

SliceLink::SliceLink(Link link, const update::Slicing& slicing, Handlers handlers, End end)
    : link_(std::move(link)), slicing_(slicing), handlers_(std::move(handlers)), end_(end) {
  link_.on_failure(handlers_.failed);
  listen();
}

void SliceLink::say(std::string_view message, const Buffer& rows, Callback sent) {
  if (!rows.empty()) link_.send({.kind = Frame::Kind::chunk, .section = Frame::Section::rows}, rows);
  link_.send_message(message, std::move(sent));
}

void SliceLink::send(Tag tag, const update::Slice& slice, Buffer data, SendOptions options) {
  const std::uint64_t priority = options.priority;
  waiting_.insert({priority, {tag, &slice, std::move(data), std::move(options)}});
  if (!sending_) send_next();
}

void SliceLink::withdraw(Tag tag) {
  std::erase_if(waiting_, [tag](const auto& entry) { return entry.second.tag == tag; });
}

void SliceLink::send_next() {
  sending_ = !waiting_.empty();
  if (!sending_) return;
  auto [tag, slice, data, options] = std::move(waiting_.extract(waiting_.begin()).mapped());
  if (options.leaving) options.leaving();
  std::optional<trust::Cipher> cipher;
  if (options.key) cipher = cipher_for(*options.key, *slice, options.is_encoded);
  const update::Codec codec = end_ == End::shard ? download_codec_for(slice->codec) : slice->codec;
  link_.send(
      {.kind = Frame::Kind::chunk,
       .transfer = tag,
       .offset = slicing_.address_of(*slice),
       .encoding = options.is_encoded ? codec : update::Codec::raw},
      std::move(data), [this] { send_next(); }, cipher);
}

void SliceLink::listen() {
  link_.receive([this](const Frame& frame) { return place(frame); },
                [this](const Frame& frame, const Buffer& payload) { take(frame, payload); });
}

Buffer SliceLink::place(const Frame& frame) {
  if (!frame.checked || frame.kind == Frame::Kind::partial)
    throw ProtocolError("a message or a slice was due");
  if (!incoming_) {
    if (frame.kind == Frame::Kind::message) return Buffer::unpooled(frame.length);
    if (frame.section == Frame::Section::rows) return place_rows(frame);
    const update::Slice* slice = slicing_.at(frame.offset);
    if (slice == nullptr) throw ProtocolError("a slice is not one of this model and shard");
    const bool is_encoded = frame.encoding != update::Codec::raw;
    const update::Slice expected = end_ == End::committer ? slice->as_download() : *slice;
    if (is_encoded && frame.encoding != expected.codec)
      throw ProtocolError("a slice is not encoded as the job says");
    incoming_ = {frame.transfer, frame.offset, is_encoded ? encoded_bytes_of(expected) : slice->bytes, 0,
                 handlers_.slice(frame.transfer, *slice, is_encoded)};
  }
  const auto& [tag, address, bytes, done, destination] = incoming_.value();
  if (frame.kind != Frame::Kind::chunk || frame.section != Frame::Section::dense || frame.transfer != tag ||
      frame.offset != address + done)
    throw ProtocolError("the rest of a slice was due");
  if (frame.length == 0 || frame.length > bytes - done) throw ProtocolError("a frame has the wrong length");
  if (destination) return destination->place.slice(done, frame.length);
  if (sink_.empty()) sink_ = Buffer::unpooled(chunk_bytes);
  return sink_.slice(0, frame.length);
}

Buffer SliceLink::place_rows(const Frame& frame) const {
  if (!attachment_.empty() && attachment_.back().size() < chunk_bytes)
    throw ProtocolError("a message was due");
  return handlers_.room_for_rows(frame.length);
}

void SliceLink::take(const Frame& frame, const Buffer& payload) {
  const Callback next = alive_.wrap([this] { listen(); });
  if (frame.kind == Frame::Kind::chunk && frame.section == Frame::Section::rows) {
    attachment_.push_back(payload);
    return next();
  }
  if (!incoming_) {
    const auto handle = handlers_.message;  // A copy, in case the handler destroys this link.
    handle(payload.text(), std::exchange(attachment_, {}));
    return next();
  }
  if (incoming_->done += frame.length; incoming_->done < incoming_->bytes) return next();
  const std::optional<Destination> destination = std::exchange(incoming_, std::nullopt).value().destination;
  destination ? destination->arrived(next) : next();
}

}  // namespace fedring::channels
