// One connection between a committer and a shard. It carries messages in order, with any embedding rows that
// go with them, and the slices of transfers in order of priority.
//
// Only one slice at a time is given to the stream. So an urgent slice overtakes all that wait, and a message
// waits for one slice at most. Nothing calls back after a failure, or once the SliceLink is destroyed. Any
// callback may destroy the SliceLink.
#pragma once

#include <map>
#include <optional>

#include "channels/framing/link.hpp"
#include "update/slices.hpp"

namespace fedring::channels {

/// A slice and its encoding are different texts, and both may go out under one key.
inline trust::Cipher cipher_for(const trust::CipherKey& key, const update::Slice& slice, bool is_encoded) {
  return {key, slice.offset * 2 + (is_encoded ? 1 : 0)};
}

class SliceLink {
 public:
  /// Identifies a transfer.
  using Tag = std::uint64_t;

  /// Where a slice goes. `arrived` is called once the slice is there and checked. The link reads no further
  /// until `arrived` calls `next`.
  struct Destination {
    tensor::Buffer place;
    std::function<void(const Callback& next)> arrived;
  };

  struct SendOptions {
    /// Slices with a lower priority go first, and equal ones in the order in which they were sent.
    std::uint64_t priority = 0;
    bool is_encoded = false;
    std::optional<trust::CipherKey> key;  ///< To encrypt the slice with. The receiving link does not decrypt.
    /// Is called just before the stream gets the slice, which may be within `send`.
    Callback leaving;
  };

  /// The rows of a message, in the pieces that they came in.
  using Attachment = std::vector<tensor::Buffer>;

  /// If a handler throws ProtocolError, the link fails.
  struct Handlers {
    std::function<void(std::string_view, const Attachment&)> message;
    /// Chooses a slice's destination, or returns nothing to have the slice dropped.
    std::function<std::optional<Destination>(Tag, const update::Slice&, bool is_encoded)> slice;
    Link::Failed failed;
    /// Allocates the buffer for that many more bytes of rows.
    std::function<tensor::Buffer(std::size_t)> room_for_rows = tensor::Buffer::unpooled;
  };

  /// A committer's end receives downloads and a shard's end sends them. Their codec may differ from uploads'.
  enum class End : std::uint8_t { shard, committer };

  /// `slicing` must outlive the SliceLink.
  SliceLink(Link link, const update::Slicing& slicing, Handlers handlers, End end = End::shard);
  SliceLink(SliceLink&&) = delete;

  Link& link() { return link_; }

  void say(std::string_view message, const tensor::Buffer& rows = {}, Callback sent = {});
  /// `slice` must be one of the slicing's.
  void send(Tag tag, const update::Slice& slice, tensor::Buffer data, SendOptions options);
  /// Drops the transfer's slices that still wait.
  void withdraw(Tag tag);

 private:
  struct Waiting {
    Tag tag = 0;
    const update::Slice* slice = nullptr;
    tensor::Buffer data;
    SendOptions options;
  };
  /// A slice that has begun to arrive. A long slice takes several frames.
  struct Incoming {
    Tag tag = 0;
    std::uint64_t address = 0;
    std::uint64_t bytes = 0;
    std::uint64_t done = 0;
    std::optional<Destination> destination;
  };

  void send_next();
  void listen();
  tensor::Buffer place(const Frame& frame);
  [[nodiscard]] tensor::Buffer place_rows(const Frame& frame) const;
  void take(const Frame& frame, const tensor::Buffer& payload);

  Link link_;
  const update::Slicing& slicing_;
  Handlers handlers_;
  End end_;
  std::multimap<std::uint64_t, Waiting> waiting_;
  bool sending_ = false;
  std::optional<Incoming> incoming_;
  Attachment attachment_;
  tensor::Buffer sink_;  // Receives the slices that are dropped.
  CancellationGuard alive_;
};

}  // namespace fedring::channels
