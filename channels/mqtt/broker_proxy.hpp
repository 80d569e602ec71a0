// A local proxy that carries Paho's connection to the broker over one of fedring's streams.
//
// Paho takes only an address. Its own TLS checks no revocation list, and it does not say why a handshake or a
// proxy failed. So Paho dials a loopback port that serves this process alone, and the proxy reaches the
// broker like any other peer. The proxy has a thread of its own, as a goodbye must get out after the
// process's loop has stopped.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "channels/stream/network.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::channels {

class BrokerProxy {
 public:
  /// The proxy agrees to an HTTP CONNECT request, whatever target that names.
  BrokerProxy(Network network, Duration patience);
  ~BrokerProxy();
  BrokerProxy(BrokerProxy&&) = delete;

  [[nodiscard]] const job::Address& address() const { return address_; }
  /// What has gone wrong on the broker's side since the last call, if anything.
  Fault take_fault();
  /// Whether Paho has a connection, and has begun to write to it.
  [[nodiscard]] bool is_in_use() const { return is_in_use_; }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }
  /// Ends Paho's connection, and leaves `fault` for `take_fault`.
  void cut(const Fault& fault);
  /// Waits until what Paho wrote before it closed has been passed on.
  void drain(Duration at_most);

 private:
  struct Splice;

  void accept(const std::shared_ptr<Stream>& inside);
  void pump(const std::shared_ptr<Splice>& splice, bool outwards);
  void end(const std::shared_ptr<Splice>& splice, const Fault& outer_fault);

  const Network network_;
  const Duration patience_;
  Loop loop_;
  Listener listener_;
  const job::Address address_ = listener_.address();

  std::atomic<bool> is_in_use_ = false;
  std::atomic<std::uint64_t> bytes_received_ = 0;

  std::mutex mutex_;  // Guards `splices_` and `fault_`.
  std::list<std::shared_ptr<Splice>> splices_;
  Fault fault_;
  std::condition_variable ended_;
  std::jthread thread_;
};

}  // namespace fedring::channels
