// TLS 1.3 over any stream, with both sides verified.
#pragma once

#include <memory>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"

namespace fedring::channels {

class Credentials;

/// What is asked of the other side's certificate, besides that it is good.
struct Scrutiny {
  bool is_caller = true;  ///< Whether this side has dialled.
  /// What was dialled, if that was a host. A site's certificate that names none is good for any.
  std::string host;
  std::function<bool(const job::Principal&)> welcomes;
  bool welcomes_outsiders = false;  ///< Certificates that are not fedring's.
};

/// The handshake starts at once, and must end within `patience`. Later, the stream fails within a second of
/// the peer's certificate expiring or being revoked, or of the kit's expiring.
std::shared_ptr<Stream> secure(Loop& loop, std::shared_ptr<Stream> carrier,
                               std::shared_ptr<Credentials> credentials, Scrutiny scrutiny,
                               Duration patience);

}  // namespace fedring::channels
