#include "channels/mqtt/broker_proxy.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <utility>

#include "channels/runtime/forks.hpp"

namespace fedring::channels {
namespace {

constexpr std::size_t buffer_bytes = 128 << 10;
constexpr const char* loopback = "127.0.0.1";
constexpr std::string_view connect_accepted = "HTTP/1.1 200 OK\r\n\r\n";

/// The port at one end of an IPv4 socket, or 0.
std::uint16_t port_of(int descriptor, int (*end)(int, sockaddr*, socklen_t*)) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  const bool known = end(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
                     address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
  return known ? ntohs(address.sin_port) : 0;
}

/// This process's socket that has dialled `port` from `caller`. Paho does not expose its socket, so the
/// descriptors are searched.
std::optional<int> own_socket(const std::string& caller, std::uint16_t port) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (port_of(descriptor, ::getpeername) == port &&
        job::Address{loopback, port_of(descriptor, ::getsockname)}.text() == caller)
      return descriptor;
  }
  return std::nullopt;
}

/// Paho asks for one if `http_proxy` is set. It writes the request in one piece, and then waits for the
/// answer.
bool asks_for_a_proxy(std::span<const std::byte> first) {
  return std::string_view(reinterpret_cast<const char*>(first.data()), first.size()).starts_with("CONNECT ");
}

}  // namespace

/// Paho's connection (`inside`), joined to the connection with the broker (`outside`).
struct BrokerProxy::Splice {
  std::shared_ptr<Stream> inside;
  std::shared_ptr<Stream> outside;
  bool is_new = true;
  std::array<std::array<std::byte, buffer_bytes>, 2> buffers;
};

BrokerProxy::BrokerProxy(Network network, Duration patience)
    : network_(std::move(network)),
      patience_(patience),
      listener_(loop_, {loopback}, std::chrono::hours(1), [this](const auto& stream) { accept(stream); }),
      thread_([this] { loop_.run(); }) {}

BrokerProxy::~BrokerProxy() {
  loop_.stop();
  thread_.join();
  while (!splices_.empty()) end(std::shared_ptr(splices_.front()), {});
}

Fault BrokerProxy::take_fault() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(fault_, {});
}

void BrokerProxy::cut(const Fault& fault) {
  is_in_use_ = false;
  loop_.post([this, fault] {
    while (!splices_.empty()) end(std::shared_ptr(splices_.front()), fault);
  });
}

void BrokerProxy::drain(Duration at_most) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, at_most, [this] { return splices_.empty(); });
}

// Another user of this machine could act with the kit's rights here, so only this process's socket is served.
void BrokerProxy::accept(const std::shared_ptr<Stream>& inside) {
  const std::optional<int> socket = own_socket(inside->peer().name, address_.port);
  if (!socket) return;
  const int on = 1;  // Paho never sets TCP_NODELAY, and without it a round trip takes 88 ms.
  ::setsockopt(*socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  keep_from_children(*socket);

  const std::shared_ptr splice = std::make_unique_for_overwrite<Splice>();
  splice->inside = inside;
  splice->outside = network_.dial_broker(loop_, patience_);
  {
    const std::scoped_lock lock(mutex_);
    splices_.push_back(splice);
  }
  pump(splice, true);
}

// When a write to the broker fails, so does the read from it, which may first bring the broker's last packet.
void BrokerProxy::pump(const std::shared_ptr<Splice>& splice, bool outwards) {
  const std::span<std::byte> buffer = splice->buffers.at(outwards ? 0 : 1);
  const auto wrote = [this, splice, outwards](const Fault& fault, std::size_t) {
    // Reading from the broker starts only now, as Paho does not notice a close while it waits for a proxy's
    // answer.
    if (std::exchange(splice->is_new, false)) pump(splice, false);
    if (!fault) return pump(splice, outwards);
    if (!outwards) end(splice, {});
  };
  (outwards ? splice->inside : splice->outside)
      ->read(buffer, 1, [=, this](const Fault& fault, std::size_t count) {
        if (fault) return end(splice, outwards ? Fault{} : fault);
        if (splice->is_new) is_in_use_ = true;
        if (!outwards) bytes_received_ += count;
        if (splice->is_new && asks_for_a_proxy(buffer.first(count)))
          return splice->inside->write({}, std::as_bytes(std::span(connect_accepted)), wrote);
        (outwards ? splice->outside : splice->inside)->write({}, buffer.first(count), wrote);
      });
}

void BrokerProxy::end(const std::shared_ptr<Splice>& splice, const Fault& outer_fault) {
  const std::scoped_lock lock(mutex_);
  if (splices_.remove(splice) == 0) return;
  is_in_use_ = is_in_use_ && !splices_.empty();
  fault_ = outer_fault;
  splice->inside->close();
  splice->outside->close();
  ended_.notify_all();
}

}  // namespace fedring::channels
