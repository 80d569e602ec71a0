// TLS 1.3 over any stream, with both sides verified.
#pragma once

#include <memory>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"

namespace fedring::channels {

class Credentials;

/// What is required of the peer's certificate, besides that it is valid.
struct PeerRequirements {
  bool is_caller = true;  ///< Whether this side has dialled.
  /// The host that was dialled, if any. A site's certificate that names no host is valid for every host.
  std::string host;
  std::function<bool(const job::Principal&)> accepts;
  bool accepts_outsiders = false;  ///< Whether certificates that are not fedring's will do.
};

/// The handshake starts at once, and must end within `patience`. Later, the stream fails within a second of
/// the peer's certificate expiring or being revoked, or of the kit's expiring.
std::shared_ptr<Stream> secure(Loop& loop, std::shared_ptr<Stream> carrier,
                               std::shared_ptr<Credentials> credentials, PeerRequirements requirements,
                               Duration patience);

}  // namespace fedring::channels
