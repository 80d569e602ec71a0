// How one process makes and takes connections: with which kit, through which proxy, and where plaintext is
// allowed. Every connection begins here. Any thread may use it, and copies share the kit.
#pragma once

#include <memory>

#include "channels/stream/tcp.hpp"
#include "job/access.hpp"

namespace fedring::trust {
struct Kit;
}

namespace fedring::channels {

class Credentials;

/// Whatever would be plaintext beyond loopback, unless the user allows that, is an InputError.
class Network {
 public:
  /// With no broker and no kit.
  Network() = default;
  /// Reads the kit. The environment stands in for what `access` lacks. Throws InputError.
  Network(const job::Job& job, const job::Access& access);

  [[nodiscard]] const job::Broker& broker() const { return broker_; }
  /// The kit's, if there is one. Then all tensor connections have TLS.
  [[nodiscard]] const std::optional<job::Principal>& holder() const { return holder_; }
  /// Those that the kit's files now say have no valid certificate.
  [[nodiscard]] std::set<job::Principal> revoked() const;
  /// The realm of the kit, which there must be. Throws InputError if it is not a site's.
  [[nodiscard]] std::string site() const;
  /// Throws InputError if the kit is somebody else's.
  void require_holder(const job::Principal& principal) const;
  /// Where connections to `target` go first.
  [[nodiscard]] job::Address first_hop(const job::Address& target) const;

  [[nodiscard]] std::shared_ptr<Stream> dial_broker(Loop& loop, Duration patience) const;
  /// The root has no realm.
  [[nodiscard]] std::shared_ptr<Stream> dial_aggregator(Loop& loop, const job::Address& address,
                                                        const std::string& realm, Duration patience,
                                                        Reached reached = {}) const;
  /// Over a stream that leads there already. Its `host` is checked unless it is empty.
  [[nodiscard]] std::shared_ptr<Stream> call_aggregator(Loop& loop, std::shared_ptr<Stream> stream,
                                                        const std::string& realm, Duration patience,
                                                        const std::string& host = {}) const;
  /// One of the same site, so never through the proxy.
  [[nodiscard]] std::shared_ptr<Stream> dial_mate(Loop& loop, const job::Address& address,
                                                  Duration patience) const;

  void require_safe_to_listen(const job::Address& address) const;
  /// What others should dial for a port that they would otherwise find at `address`: that, or with
  /// `may_change` the kit's first host beyond loopback. Throws InputError if no caller would accept the kit
  /// there.
  [[nodiscard]] job::Address as_certified(const job::Address& address, bool may_change) const;
  [[nodiscard]] std::shared_ptr<Stream> answer(Loop& loop, std::shared_ptr<Stream> stream,
                                               Duration patience) const;

 private:
  [[nodiscard]] std::optional<job::Proxy> proxy_for(const job::Address& target) const;
  void require_loopback(const char* action, const job::Address& address, const char* remedy) const;

  job::Broker broker_;
  std::optional<job::Proxy> proxy_;
  bool insecure_ = false;
  std::shared_ptr<const trust::Kit> kit_;  // As it was at the start.
  std::optional<job::Principal> holder_;
  std::shared_ptr<Credentials> own_;
  std::shared_ptr<Credentials> for_broker_;
};

}  // namespace fedring::channels
