// A TCP relay on loopback that counts what passes, and can hold it up or cut it.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "job/address.hpp"

namespace fedring::test {

/// Returns a connected socket, or -1.
int connect_to(const job::Address& address);

class Relay {
 public:
  struct Direction {
    std::atomic<std::uint64_t> bytes = 0;
    std::atomic<std::uint64_t> limit = UINT64_MAX;      ///< Nothing passes beyond this many bytes in all.
    std::atomic<std::uint64_t> cut_after = UINT64_MAX;  ///< A connection is closed after this many bytes.
    std::atomic<bool> held = false;                     ///< Bytes are waiting at the limit.
  };

  explicit Relay(job::Address target);
  Relay(Relay&&) = delete;
  ~Relay();

  [[nodiscard]] const job::Address& address() const { return address_; }
  Direction& up() { return up_; }
  Direction& down() { return down_; }
  /// Closes the present connections, and calls `meanwhile` before it accepts new ones.
  void cut(const std::function<void()>& meanwhile = [] {});

 private:
  void accept_all();
  static void pump(const std::stop_token& stop, int from, int to, Direction& direction);

  job::Address target_;
  job::Address address_;
  int listener_;
  Direction up_;
  Direction down_;
  std::mutex mutex_;
  std::list<int> sockets_;
  std::list<std::jthread> pumps_;
  std::jthread acceptor_;
};

}  // namespace fedring::test
