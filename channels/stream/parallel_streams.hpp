// One stream over several connections to a port that is far away.
//
// An uplink rests while its trainers train, and TCP starts slowly after each rest: with ten packets, doubled
// in each round trip. Eight connections, the *substreams*, are three doublings ahead.
//
// The bytes of each direction go to the substreams round robin, 32 KiB at a time. Each such *turn* follows a
// mark byte. Between its turns a substream carries heartbeats of one byte.
#pragma once

#include <vector>

#include "channels/framing/frame.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::channels {

inline constexpr std::size_t parallel_stream_count = 8;

using Substreams = std::vector<std::shared_ptr<Stream>>;
using DialSubstream = std::function<std::shared_ptr<Stream>(Reached)>;

/// Makes one stream of the substreams. Both ends must have them in the same order. The stream fails within
/// `patience` of the failure of any substream.
std::shared_ptr<Stream> combine_streams(Loop& loop, Substreams substreams, Duration patience);

/// Dials a Port once, and if the port is far away, dials the further substreams. If one of those fails or is
/// slow, as behind a firewall that counts connections, the first connection serves alone. `on_parallel` is
/// called before the further substreams are dialled. Throws what the first `dial` throws.
std::shared_ptr<Stream> dial_parallel(Loop& loop, const DialSubstream& dial, Fence fence, Duration patience,
                                      const Callback& on_parallel);

}  // namespace fedring::channels
