// One stream over several connections to a port that is far away.
//
// An uplink rests while its trainers train, and TCP starts slowly after each rest: with ten packets, doubled
// in each round trip. Eight connections, the *strands*, are three doublings ahead.
#pragma once

#include <vector>

#include "channels/framing/frame.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::channels {

inline constexpr std::size_t parallel_stream_count = 8;

using Substreams = std::vector<std::shared_ptr<Stream>>;
using DialSubstream = std::function<std::shared_ptr<Stream>(Reached)>;

/// Deals the bytes out to the strands in turn. Both ends must have them in the same order. It fails within
/// `patience` of any strand.
std::shared_ptr<Stream> combine_streams(Loop& loop, Substreams substreams, Duration patience);

/// Dials a Port once, and if that is far, makes a braid. Should a further strand fail or dawdle, as behind a
/// firewall that counts connections, the first one serves alone. `on_parallel` is told before those are
/// dialled. Throws what the first `dial` throws.
std::shared_ptr<Stream> dial_parallel(Loop& loop, const DialSubstream& dial, Fence fence, Duration patience,
                                      const Callback& on_parallel);

}  // namespace fedring::channels
