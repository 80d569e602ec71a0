#include "tests/support/relay.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <vector>

namespace fedring::test {
namespace {

sockaddr_in loopback(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

int connect_to(const job::Address& address) {
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in peer = loopback(address.port);
  if (::connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0) return socket;
  ::close(socket);
  return -1;
}

Relay::Relay(job::Address target)
    : target_(std::move(target)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in own = loopback(0);
  socklen_t size = sizeof own;
  auto* generic = reinterpret_cast<sockaddr*>(&own);
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, SOMAXCONN) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("the relay cannot listen");
  }
  address_ = {"127.0.0.1", ntohs(own.sin_port)};
  acceptor_ = std::jthread([this] { accept_all(); });
}

Relay::~Relay() {
  ::shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  ::close(listener_);
  cut();
}

void Relay::cut(const std::function<void()>& meanwhile) {
  const std::scoped_lock lock(mutex_);
  for (const int socket : sockets_) ::shutdown(socket, SHUT_RDWR);
  pumps_.clear();
  for (const int socket : sockets_) ::close(socket);
  sockets_.clear();
  meanwhile();
}

void Relay::accept_all() {
  for (int near = 0; (near = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    const int far = connect_to(target_);
    if (far < 0) {
      ::close(near);
      continue;
    }
    const std::scoped_lock lock(mutex_);
    for (const int socket : {near, far}) {
      const int on = 1;
      ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      sockets_.push_back(socket);
    }
    pumps_.emplace_back(pump, near, far, std::ref(up_));
    pumps_.emplace_back(pump, far, near, std::ref(down_));
  }
}

void Relay::pump(const std::stop_token& stop, int from, int to, Direction& direction) {
  std::vector<char> block(std::size_t{1} << 16U);
  std::uint64_t carried = 0;
  for (ssize_t count = 0;
       carried < direction.cut_after && (count = ::read(from, block.data(), block.size())) > 0;
       carried += count) {
    for (ssize_t done = 0; done < count && !stop.stop_requested();) {
      const std::uint64_t limit = direction.limit;
      const std::uint64_t room = limit - std::min<std::uint64_t>(limit, direction.bytes);
      direction.held = room == 0;
      if (room == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const ssize_t sent =
          ::send(to, &block[done], std::min<std::uint64_t>(count - done, room), MSG_NOSIGNAL);
      if (sent < 0) break;
      direction.bytes += sent;
      done += sent;
    }
  }
  ::shutdown(to, SHUT_RDWR);
  ::shutdown(from, SHUT_RDWR);
}

}  // namespace fedring::test
