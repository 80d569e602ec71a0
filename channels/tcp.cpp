#include "channels/tcp.hpp"

#include <fmt/core.h>
#include <netinet/tcp.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/udp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <limits>
#include <vector>

#include "channels/forks.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr Duration accept_retry = std::chrono::milliseconds(200);
constexpr int short_backlog = 128 << 10;

/// Left to itself, Asio moves at most 64 KiB in a system call, which halves the throughput.
std::size_t all_at_once(const error_code& error, std::size_t /*moved*/) {
  return error ? 0 : std::numeric_limits<std::size_t>::max();
}

job::Address address_of(const tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

/// Has the kernel probe an idle peer, and give up on one that does not answer.
void tune(tcp::socket& socket, Duration patience) {
  const auto set = [descriptor = socket.native_handle()](int level, int option, std::int64_t amount) {
    const auto value = static_cast<int>(std::min<std::int64_t>(amount, std::numeric_limits<int>::max()));
    ::setsockopt(descriptor, level, option, &value, sizeof value);
  };
  const std::int64_t patience_ms = patience / std::chrono::milliseconds(1);
  const std::int64_t probe_s = std::clamp<std::int64_t>(patience_ms / 4000, 1, 60);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, probe_s);
  set(IPPROTO_TCP, TCP_KEEPINTVL, probe_s);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, patience_ms);
  keep_from_children(socket.native_handle());
}

class TcpStream final : public Stream, public std::enable_shared_from_this<TcpStream> {
 public:
  TcpStream(Loop& loop, tcp::socket socket, const job::Address& peer)
      : socket_(std::move(socket)), resolver_(loop.context()), deadline_(loop), peer_(peer.text()) {}

  void connect(const job::Address& address, Duration patience) {
    connecting_ = true;
    deadline_.after(patience, [this] { settle(asio::error::timed_out); });
    const auto connected = [self = shared_from_this(), patience](const error_code& error,
                                                                 const tcp::endpoint&) {
      if (!error && self->connecting_) tune(self->socket_, patience);
      self->settle(error);
    };
    resolver_.async_resolve(
        address.host, std::to_string(address.port), tcp::resolver::numeric_service,
        [self = shared_from_this(), connected](const error_code& error, const auto& endpoints) {
          if (error || !self->connecting_) return self->settle(error);
          asio::async_connect(self->socket_, endpoints, connected);
        });
  }

  void read(std::span<std::byte> bytes, Done done) override {
    if (connecting_) return defer([=, this] { read(bytes, done); });
    asio::async_read(socket_, asio::buffer(bytes.data(), bytes.size()), all_at_once,
                     Finish{shared_from_this(), std::move(done)});
  }

  void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) override {
    if (connecting_) return defer([=, this] { write(head, body, done); });
    const std::array parts{asio::buffer(head.data(), head.size()), asio::buffer(body.data(), body.size())};
    asio::async_write(socket_, parts, all_at_once, Finish{shared_from_this(), std::move(done)});
  }

  void close() override {
    settle(asio::error::operation_aborted);
    error_code ignored;
    std::ignore = socket_.close(ignored);
  }

  void keep_backlog_short() override {
    if (connecting_) return defer([this] { keep_backlog_short(); });
    ::setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &short_backlog,
                 sizeof short_backlog);
  }

  [[nodiscard]] std::string peer() const override { return peer_; }

 private:
  struct Finish {
    std::shared_ptr<TcpStream> stream;
    Done done;

    void operator()(error_code error, std::size_t /*moved*/) const {
      if (error == asio::error::eof) error = asio::error::connection_reset;
      done(stream->connect_error_ ? stream->connect_error_ : error);
    }
  };

  void defer(Callback operation) { waiting_.push_back(std::move(operation)); }

  /// Ends the connecting. After an error, what was waiting fails on the closed socket.
  void settle(const error_code& error) {
    if (!std::exchange(connecting_, false)) return;
    connect_error_ = error;
    deadline_.cancel();
    resolver_.cancel();
    error_code ignored;
    if (error) std::ignore = socket_.close(ignored);
    for (const Callback& operation : std::exchange(waiting_, {})) operation();
  }

  tcp::socket socket_;
  tcp::resolver resolver_;
  Timer deadline_;
  std::string peer_;
  bool connecting_ = false;
  error_code connect_error_;
  std::vector<Callback> waiting_;
};

}  // namespace

std::shared_ptr<Stream> dial(Loop& loop, const job::Address& address, Duration patience) {
  auto stream = std::make_shared<TcpStream>(loop, tcp::socket(loop.context()), address);
  stream->connect(address, patience);
  return stream;
}

class Listener::Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(Loop& loop, const tcp::endpoint& endpoint, Duration patience, Accepted accepted)
      : loop_(loop),
        acceptor_(loop.context(), endpoint),
        retry_(loop),
        patience_(patience),
        accepted_(std::move(accepted)) {
    keep_from_children(acceptor_.native_handle());
  }

  void accept() {
    acceptor_.async_accept([weak = weak_from_this()](const error_code& error, tcp::socket socket) {
      if (const auto self = weak.lock()) self->on_accept(error, std::move(socket));
    });
  }

  [[nodiscard]] job::Address address() const { return address_of(acceptor_.local_endpoint()); }

 private:
  void on_accept(error_code error, tcp::socket socket) {
    if (error) {  // Out of descriptors, most likely. Trying again at once would spin.
      log::warning("cannot accept a connection on {}: {}", address().text(), error.message());
      return retry_.after(accept_retry, [this] { accept(); });
    }
    accept();
    const tcp::endpoint peer = socket.remote_endpoint(error);
    if (error) return;
    tune(socket, patience_);
    accepted_(std::make_shared<TcpStream>(loop_, std::move(socket), address_of(peer)));
  }

  Loop& loop_;
  tcp::acceptor acceptor_;
  Timer retry_;
  Duration patience_;
  Accepted accepted_;
};

Listener::Listener(Loop& loop, const job::Address& address, Duration patience, Accepted accepted) {
  try {
    const auto endpoints =
        tcp::resolver(loop.context())
            .resolve(address.host, std::to_string(address.port), tcp::resolver::numeric_service);
    acceptor_ = std::make_shared<Acceptor>(loop, *endpoints.begin(), patience, std::move(accepted));
  } catch (const boost::system::system_error& error) {
    throw InputError(fmt::format("cannot listen on {}: {}", address.text(), error.code().message()));
  }
  acceptor_->accept();
}

Listener::~Listener() = default;

job::Address Listener::address() const { return acceptor_->address(); }

std::string host_facing(const job::Address& peer) {
  using asio::ip::udp;
  try {
    asio::io_context context;
    udp::socket socket(context);
    asio::connect(socket, udp::resolver(context).resolve(peer.host, std::to_string(peer.port),
                                                         udp::resolver::numeric_service));
    return socket.local_endpoint().address().to_string();
  } catch (const boost::system::system_error& error) {
    throw InputError(fmt::format("cannot find a route to {}: {}", peer.text(), error.code().message()));
  }
}

}  // namespace fedring::channels
