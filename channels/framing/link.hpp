// Frames over a stream. Uplinks and rings are both made of these.
//
// Sends are queued and go out in order, straight from the caller's buffers. Receiving is on request, one
// frame at a time, straight into the caller's buffers. Nothing calls back after a failure, or once the link
// is destroyed. Any callback may destroy the link.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "channels/framing/frame.hpp"
#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"
#include "tensor/buffer.hpp"
#include "trust/cipher.hpp"

namespace fedring::channels {

struct ByteCounts {
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
};

class Link {
 public:
  /// `is_protocol_error` is true if the link ended over what the peer sent, or over a refused certificate.
  using Failed = std::function<void(const std::string& cause, bool is_protocol_error)>;
  /// Chooses the buffer for a frame's payload. The buffer must have the frame's length.
  using Place = std::function<tensor::Buffer(const Frame&)>;
  using Received = std::function<void(const Frame&, const tensor::Buffer&)>;

  /// If `fence.view` is 0, the link takes the view of the first frame that it receives.
  Link(std::shared_ptr<Stream> stream, Fence fence);
  Link(Link&&) noexcept = default;
  Link& operator=(Link&&) = delete;
  ~Link();

  void on_failure(Failed failed);
  /// From now on the link sends heartbeats while it is idle. The first follows the frames queued so far.
  void send_heartbeats(Loop& loop, Duration timeout);
  /// From now on the link fails if no byte comes for `timeout`, unless a frame is waiting to be received.
  void expect_heartbeats(Loop& loop, Duration timeout);
  /// Stops all sending, receiving and calling back, but leaves the connection open, with its heartbeats,
  /// until the link is destroyed.
  void mute();
  /// Ends the link and returns its stream, still open. The link must have no heartbeats, and must be neither
  /// sending nor receiving.
  [[nodiscard]] std::shared_ptr<Stream> release();
  /// Adds this link's bytes to `counts`, including the bytes so far. `counts` must outlive the link.
  void count_into(ByteCounts& counts);
  void keep_backlog_short();
  [[nodiscard]] const Peer& peer() const;

  /// A long chunk goes as several frames. Each is encrypted, if there is a `cipher`, and checksummed just
  /// before it is written.
  void send(const Frame& frame, tensor::Buffer payload, Callback sent = {},
            const std::optional<trust::Cipher>& cipher = {});
  void send_message(std::string_view text, Callback sent = {});

  /// If any of these callbacks throws ProtocolError, the link fails.
  void receive(Place place, Received received);
  void receive_message(Received received, std::size_t longest = max_message_bytes);

 private:
  class Core;
  std::shared_ptr<Core> core_;
};

}  // namespace fedring::channels
