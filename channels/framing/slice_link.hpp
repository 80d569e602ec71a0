// One connection between a committer and a shard. It carries messages in order, with any rows that go with
// them, and the slices of transfers in order of urgency.
//
// Only one slice at a time is given to the stream, so an urgent one overtakes all that wait, and a message
// waits for one slice at most. After a failure, or once it is destroyed, nothing calls back, and any callback
// may destroy it.
#pragma once

#include <map>
#include <optional>

#include "channels/framing/link.hpp"
#include "tensor/slices.hpp"

namespace fedring::channels {

class SliceLink {
 public:
  /// Names a transfer.
  using Tag = std::uint64_t;

  /// Where a slice goes, and who is told once it is there and checked. Reading goes on when they call `next`.
  struct Landing {
    tensor::Buffer place;
    std::function<void(const Callback& next)> landed;
  };

  /// The rows of a message, in the pieces that they came in.
  using Attachment = std::vector<tensor::Buffer>;

  /// If one of them throws ProtocolError, the link fails.
  struct Handlers {
    std::function<void(std::string_view, const Attachment&)> message;
    /// Gives nothing to have the slice dropped.
    std::function<std::optional<Landing>(Tag, const tensor::Slice&, bool is_encoded)> slice;
    Link::Failed failed;
    /// Gives room for so many more bytes of rows.
    std::function<tensor::Buffer(std::size_t)> room_for_rows = tensor::Buffer::unpooled;
  };

  /// `slicing` must outlive it.
  SliceLink(Link link, const tensor::Slicing& slicing, Handlers handlers);
  SliceLink(SliceLink&&) = delete;

  Link& link() { return link_; }

  void say(std::string_view message, const tensor::Buffer& rows = {}, Callback sent = {});
  /// Slices of lower rank go first, and those of one rank in the order of these calls. `leaving` is called
  /// just before the stream gets the slice, which may be within this call.
  void send(Tag tag, const tensor::Slice& slice, tensor::Buffer data, std::uint64_t priority,
            bool is_encoded = false, Callback leaving = {});
  /// Drops the transfer's slices that still wait.
  void withdraw(Tag tag);

 private:
  struct Waiting {
    Tag tag = 0;
    std::uint64_t address = 0;
    tensor::Buffer data;
    tensor::Codec codec = tensor::Codec::raw;
    Callback leaving;
  };
  /// A slice that has begun to arrive. A long one takes several frames.
  struct Incoming {
    Tag tag = 0;
    std::uint64_t address = 0;
    std::uint64_t bytes = 0;
    std::uint64_t done = 0;
    std::optional<Landing> landing;
  };

  void send_next();
  void listen();
  tensor::Buffer place(const Frame& frame);
  [[nodiscard]] tensor::Buffer place_rows(const Frame& frame) const;
  void take(const Frame& frame, const tensor::Buffer& payload);

  Link link_;
  const tensor::Slicing& slicing_;
  Handlers handlers_;
  std::multimap<std::uint64_t, Waiting> waiting_;
  bool sending_ = false;
  std::optional<Incoming> incoming_;
  Attachment attachment_;
  tensor::Buffer sink_;  // For what is dropped.
  CancellationGuard alive_;
};

}  // namespace fedring::channels
