// The ring algorithms, without any socket. Each member receives only from the member before it, and sends
// only to the member after it.
//
// A buffer is cut by bytes into *segments*, with no regard for where tensors begin. Each segment goes round
// the ring by itself and is passed on as soon as it arrives. So all links are busy at once, and a member adds
// to a segment while the segment is still in the cache.
#pragma once

#include <functional>
#include <memory>

#include "channels/collective/collective.hpp"
#include "channels/framing/frame.hpp"

namespace fedring::channels {

struct RingRank {
  std::size_t rank = 0;
  std::size_t size = 1;

  /// How many hops this member is after `origin`.
  [[nodiscard]] std::size_t distance_from(std::size_t origin) const { return (rank + size - origin) % size; }
  [[nodiscard]] std::size_t next() const { return (rank + 1) % size; }
  [[nodiscard]] std::size_t previous() const { return (rank + size - 1) % size; }
};

/// What one frame carries from a member to the next.
struct RingMessage {
  Frame::Kind kind = Frame::Kind::chunk;
  std::uint64_t offset = 0;
  tensor::Buffer payload;
};

/// One member's part in one operation.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// The next message that starts from this member. Empty when there are no more.
  virtual std::optional<RingMessage> originate() = 0;
  /// How many messages arrive at this member in all.
  [[nodiscard]] virtual std::size_t arrivals() const = 0;
  /// The memory for an arriving frame's payload. Throws ProtocolError if that frame is not due.
  virtual tensor::Buffer place(const Frame& frame) = 0;
  /// Takes in a message that has arrived, and returns the message to pass on, if any.
  virtual std::optional<RingMessage> absorb(RingMessage message) = 0;
  /// Whether the members take turns so quickly that they should not sleep between frames.
  [[nodiscard]] virtual bool is_urgent() const { return false; }
  virtual Outcome outcome() { return {}; }
};

std::unique_ptr<Transfer> make_allreduce(RingRank own, const Reduction& reduction,
                                         const tensor::Pool& scratch);
std::unique_ptr<Transfer> make_broadcast(RingRank own, const tensor::Buffer& buffer, std::size_t source);
std::unique_ptr<Transfer> make_all_to_all(RingRank own, const Shuffle& shuffle);
std::unique_ptr<Transfer> make_exchange(RingRank own, std::string record);

}  // namespace fedring::channels
