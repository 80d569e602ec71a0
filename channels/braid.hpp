// One stream over several connections to a port that is far away.
//
// An uplink rests while its trainers train, and TCP starts slowly after each rest: with ten packets, doubled
// in each round trip. Eight connections, the *strands*, are three doublings ahead.
#pragma once

#include <vector>

#include "channels/frame.hpp"
#include "channels/tcp.hpp"

namespace fedring::channels {

inline constexpr std::size_t strands_in_a_braid = 8;

using Strands = std::vector<std::shared_ptr<Stream>>;
using DialStrand = std::function<std::shared_ptr<Stream>(Reached)>;

/// Deals the bytes out to the strands in turn. Both ends must have them in the same order. It fails within
/// `patience` of any strand.
std::shared_ptr<Stream> braid(Loop& loop, Strands strands, Duration patience);

/// Dials a Port once, and if that is far, makes a braid. Should a further strand fail or dawdle, as behind a
/// firewall that counts connections, the first one serves alone. `on_braiding` is told before those are
/// dialled. Throws what the first `dial` throws.
std::shared_ptr<Stream> dial_braid(Loop& loop, const DialStrand& dial, Fence fence, Duration patience,
                                   const Callback& on_braiding);

}  // namespace fedring::channels
