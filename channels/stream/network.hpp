// How one process makes and accepts connections: with which kit, through which proxy, and where plaintext is
// allowed. Every connection begins here. Any thread may use a Network, and copies share the kit.
//
// Throughout channels/, `patience` is how long to wait for a peer before giving up on it.
#pragma once

#include <memory>

#include "channels/stream/tcp.hpp"
#include "job/access.hpp"

namespace fedring::trust {
struct Kit;
}

namespace fedring::channels {

class Credentials;

/// A plaintext connection beyond loopback is an InputError, unless the user allows it.
class Network {
 public:
  /// With no broker and no kit.
  Network() = default;
  /// Reads the kit. The environment stands in for what `access` lacks. Throws InputError.
  Network(const job::Job& job, const job::Access& access);

  [[nodiscard]] const job::Broker& broker() const { return broker_; }
  /// The kit's holder, if there is a kit. With a kit, all tensor connections have TLS.
  [[nodiscard]] const std::optional<job::Principal>& holder() const { return holder_; }
  /// The kit as it was at the start, or null.
  [[nodiscard]] const std::shared_ptr<const trust::Kit>& kit() const { return kit_; }
  /// The holders that have no valid certificate, by the kit's files as they are now.
  [[nodiscard]] std::set<job::Principal> revoked() const;
  /// The realm of the kit. There must be a kit. Throws InputError if the kit is not a site's.
  [[nodiscard]] std::string site() const;
  /// Throws InputError if the kit is somebody else's.
  void require_holder(const job::Principal& principal) const;
  /// Where connections to `target` go first: the proxy, or else the target itself.
  [[nodiscard]] job::Address first_hop(const job::Address& target) const;

  [[nodiscard]] std::shared_ptr<Stream> dial_broker(Loop& loop, Duration patience) const;
  /// `realm` is empty for the root aggregator.
  [[nodiscard]] std::shared_ptr<Stream> dial_aggregator(Loop& loop, const job::Address& address,
                                                        const std::string& realm, Duration patience,
                                                        Reached reached = {}) const;
  /// Secures a stream that leads to the aggregator already. The certificate must cover `host`, unless that is
  /// empty.
  [[nodiscard]] std::shared_ptr<Stream> call_aggregator(Loop& loop, std::shared_ptr<Stream> stream,
                                                        const std::string& realm, Duration patience,
                                                        const std::string& host = {}) const;
  /// A ring's members are at one site, so this never goes through the proxy.
  [[nodiscard]] std::shared_ptr<Stream> dial_ring_peer(Loop& loop, const job::Address& address,
                                                       Duration patience) const;

  void require_safe_to_listen(const job::Address& address) const;
  /// What others should dial for a port at `address`. That is `address` itself or, with `may_change`, the
  /// kit's first host beyond loopback. Throws InputError if no caller would accept the kit there.
  [[nodiscard]] job::Address as_certified(const job::Address& address, bool may_change) const;
  [[nodiscard]] std::shared_ptr<Stream> answer(Loop& loop, std::shared_ptr<Stream> stream,
                                               Duration patience) const;

 private:
  [[nodiscard]] std::optional<job::Proxy> proxy_for(const job::Address& target) const;
  void require_loopback(const char* action, const job::Address& address, const char* remedy) const;

  job::Broker broker_;
  std::optional<job::Proxy> proxy_;
  bool insecure_ = false;
  std::shared_ptr<const trust::Kit> kit_;
  std::optional<job::Principal> holder_;
  std::shared_ptr<Credentials> own_;
  std::shared_ptr<Credentials> for_broker_;
};

}  // namespace fedring::channels
