#include "channels/stream/tcp.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/udp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>
#include <limits>

#include "channels/runtime/forks.hpp"
#include "channels/stream/pending_stream.hpp"
#include "channels/stream/proxy.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr Duration accept_retry = std::chrono::milliseconds(200);
constexpr Duration longest_attempt = std::chrono::seconds(2);
constexpr int short_backlog = 128 << 10;

/// Left to itself, Asio moves at most 64 KiB in a system call, which halves the throughput.
std::size_t next_transfer(const error_code& error, bool has_enough) {
  return error || has_enough ? 0 : std::numeric_limits<std::size_t>::max();
}

std::string cause_of(const error_code& error) {
  return error == asio::error::eof ? "the other end closed the connection" : error.message();
}

job::Address address_of(const tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

/// Loopback has no congestion, and there a congestion control that paces, as BBR does, only spends time on
/// timers. Call this before connecting or listening, since a connection that has begun to pace keeps doing
/// so.
void stop_pacing_on_loopback(int descriptor, const tcp::endpoint& endpoint) {
  constexpr std::string_view built_in = "reno";
  if (endpoint.address().is_loopback())
    ::setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, built_in.data(), built_in.size());
}

/// Has the kernel probe an idle peer, and give up on a peer that does not answer. TCP_USER_TIMEOUT is not
/// set, since it also ends a connection whose window a slow relay keeps shut for that long.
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
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
  keep_from_children(socket.native_handle());
}

class TcpStream final : public PendingStream, public std::enable_shared_from_this<TcpStream> {
 public:
  TcpStream(Loop& loop, tcp::socket socket, const job::Address& peer)
      : socket_(std::move(socket)),
        resolver_(loop.context()),
        deadline_(loop),
        attempt_(loop),
        peer_{peer.text(), peer.host, "tcp"} {
    if (socket_.is_open()) release();  // An accepted socket is connected already.
  }

  void connect(const job::Address& target, Duration patience, const std::optional<job::Proxy>& proxy,
               Reached reached) {
    reached_ = std::move(reached);
    const job::Address first_hop = proxy ? proxy->address : target;
    if (proxy) {
      proxy_ = proxy->address;
      proxy_text_ = connect_request(target, proxy->login);
    }
    deadline_.after(patience, [this] { give_up(asio::error::timed_out); });
    resolver_.async_resolve(
        first_hop.host, std::to_string(first_hop.port), tcp::resolver::numeric_service,
        step(Fault::Step::lookup, [this, patience](const auto& found) { reach(found, patience); }));
  }

  void close() override {
    give_up(asio::error::operation_aborted);
    error_code ignored;
    std::ignore = socket_.close(ignored);
  }

  [[nodiscard]] const Peer& peer() const override { return peer_; }
  [[nodiscard]] std::uint64_t progress() const override { return progress_; }

 private:
  struct Finish {
    std::shared_ptr<TcpStream> stream;
    Done done;
    bool is_read = false;

    void operator()(const error_code& error, std::size_t moved) const {
      if (is_read) ++stream->progress_;  // Asio does not call `go_on` once the buffer is full.
      done(stream->connect_fault_ || !error ? stream->connect_fault_
                                            : Fault{Fault::Step::use, cause_of(error)},
           moved);
    }
  };

  template <class Next>
  struct Continuation {
    std::shared_ptr<TcpStream> stream;
    Next next;

    void operator()(const error_code& error, const auto& result) const {
      error || !stream->pending() ? stream->give_up(error) : next(result);
    }
  };

  void read_now(std::span<std::byte> bytes, std::size_t least, Done done) override {
    const auto go_on = [this, least, before = progress_](const error_code& error, std::size_t moved) {
      progress_ = before + moved;
      return next_transfer(error, moved >= least);
    };
    asio::async_read(socket_, asio::buffer(bytes.data(), bytes.size()), go_on,
                     Finish{shared_from_this(), std::move(done), true});
  }

  void write_now(std::span<const std::byte> head, std::span<const std::byte> body, Done done) override {
    const std::array parts{asio::buffer(head.data(), head.size()), asio::buffer(body.data(), body.size())};
    const auto go_on = [](const error_code& error, std::size_t) { return next_transfer(error, false); };
    asio::async_write(socket_, parts, go_on, Finish{shared_from_this(), std::move(done)});
  }

  void keep_backlog_short_now() override {
    ::setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &short_backlog,
                 sizeof short_backlog);
  }

  /// Begins a step of connecting, and returns the handler for the step's end.
  template <class Next>
  Continuation<Next> step(Fault::Step which, Next next) {
    step_ = which;
    return {shared_from_this(), std::move(next)};
  }

  // An address that a firewall swallows, as is common with IPv6, must leave time for the other addresses.
  void reach(const tcp::resolver::results_type& endpoints, Duration patience, std::size_t index = 0) {
    const tcp::endpoint endpoint = *std::next(endpoints.begin(), static_cast<std::ptrdiff_t>(index));
    const bool is_last = index + 1 == endpoints.size();
    error_code ignored;  // If the socket does not open, async_connect reports that.
    std::ignore = socket_.close(ignored);
    std::ignore = socket_.open(endpoint.protocol(), ignored);
    stop_pacing_on_loopback(socket_.native_handle(), endpoint);
    if (!is_last) {
      const Duration share = patience / static_cast<std::int64_t>(endpoints.size());
      attempt_.after(std::min(share, longest_attempt), [this] {
        error_code closed;
        std::ignore = socket_.cancel(closed);
      });
    }
    step_ = Fault::Step::reach;
    socket_.async_connect(endpoint, [=, this, self = shared_from_this()](const error_code& error) {
      attempt_.cancel();
      if (!pending() || (error && is_last)) return give_up(error);
      if (error) return reach(endpoints, patience, index + 1);
      tune(socket_, patience);
      proxy_ ? ask_proxy() : settle({});
    });
  }

  // The dialling side always speaks first, so no bytes follow the proxy's answer.
  void ask_proxy() {
    asked_at_ = steady_time();
    const auto answered = [this](std::size_t) { settle(fault_in_response(proxy_text_, proxy_.value())); };
    asio::async_write(socket_, asio::buffer(proxy_text_),
                      step(Fault::Step::proxy, [this, answered](std::size_t) {
                        proxy_text_.clear();
                        asio::async_read_until(socket_, asio::dynamic_buffer(proxy_text_, longest_headers),
                                               end_of_headers, step(Fault::Step::proxy, answered));
                      }));
  }

  void give_up(const error_code& error) {
    settle({step_, (proxy_ ? fmt::format("the proxy at {}: ", proxy_->text()) : "") + cause_of(error)});
  }

  /// Ends the connecting. After a fault, the reads and writes that were waiting fail on the closed socket.
  void settle(const Fault& fault) {
    if (!pending()) return;
    connect_fault_ = fault;
    deadline_.cancel();
    resolver_.cancel();
    error_code ignored;
    if (fault) std::ignore = socket_.close(ignored);
    release();
    if (const Reached reached = std::exchange(reached_, {})) reached(fault ? Duration{} : round_trip());
  }

  // The kernel knows only the round trip to a proxy. But a proxy answers once it has reached the target, so
  // the time of its answer stands in.
  Duration round_trip() {
    if (proxy_) return steady_time() - asked_at_;
    tcp_info info{};
    socklen_t size = sizeof info;
    ::getsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return Duration(info.tcpi_rtt);
  }

  tcp::socket socket_;
  tcp::resolver resolver_;
  Timer deadline_;
  Timer attempt_;  // The deadline for one of several addresses.
  Peer peer_;
  std::optional<job::Address> proxy_;
  std::string proxy_text_;  // The request to the proxy, and then its response.
  Duration asked_at_{};
  Reached reached_;
  Fault::Step step_ = Fault::Step::none;
  Fault connect_fault_;
  std::uint64_t progress_ = 0;
};

/// The addresses of this host's interfaces, each with the interface's name.
std::vector<std::pair<std::string, asio::ip::address>> interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> all(first, ::freeifaddrs);
  std::vector<std::pair<std::string, asio::ip::address>> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : 0;
    if (family != AF_INET && family != AF_INET6) continue;
    tcp::endpoint endpoint;
    std::memcpy(endpoint.data(), each->ifa_addr,
                family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    found.emplace_back(each->ifa_name, endpoint.address());
  }
  return found;
}

/// If `host` names an interface, that interface's address: IPv4 if it has one, and never a link-local one.
/// Otherwise `host` itself.
std::string address_on(const std::string& host) {
  std::optional<std::string> six;
  for (const auto& [name, address] : interface_addresses()) {
    if (name != host) continue;
    if (address.is_v4()) return address.to_string();
    if (!six && !address.to_v6().is_link_local()) six = address.to_string();
  }
  return six.value_or(host);
}

tcp::acceptor bind_first_free(asio::io_context& context, const job::Binding& binding) {
  tcp::endpoint endpoint = *tcp::resolver(context).resolve(address_on(binding.host), "0").begin();
  for (endpoint.port(binding.port);; endpoint.port(endpoint.port() + 1)) {
    try {
      tcp::acceptor acceptor(context, endpoint.protocol());
      acceptor.set_option(tcp::acceptor::reuse_address(true));
      if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
      stop_pacing_on_loopback(acceptor.native_handle(), endpoint);
      acceptor.bind(endpoint);
      acceptor.listen();
      return acceptor;
    } catch (const boost::system::system_error& error) {
      if (error.code() != asio::error::address_in_use || endpoint.port() >= binding.last_port) throw;
    }
  }
}

}  // namespace

std::shared_ptr<Stream> dial(Loop& loop, const job::Address& address, Duration patience,
                             const std::optional<job::Proxy>& proxy, Reached reached) {
  auto stream = std::make_shared<TcpStream>(loop, tcp::socket(loop.context()), address);
  stream->connect(address, patience, proxy, std::move(reached));
  return stream;
}

std::optional<std::string> interface_of(const std::string& host) {
  for (const auto& [name, address] : interface_addresses()) {
    if (name == host || address.to_string() == host) return name;
  }
  return std::nullopt;
}

class Listener::Acceptor {
 public:
  Acceptor(Loop& loop, const job::Binding& binding, Duration patience, Accepted accepted)
      : loop_(loop),
        acceptor_(bind_first_free(loop.context(), binding)),
        retry_(loop),
        patience_(patience),
        accepted_(std::move(accepted)) {
    keep_from_children(acceptor_.native_handle());
  }

  void accept() {
    acceptor_.async_accept(alive_.wrap(
        [this](const error_code& error, tcp::socket socket) { on_accept(error, std::move(socket)); }));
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
  CancellationGuard alive_;
};

Listener::Listener(Loop& loop, const job::Binding& binding, Duration patience, Accepted accepted) {
  try {
    acceptor_ = std::make_unique<Acceptor>(loop, binding, patience, std::move(accepted));
  } catch (const boost::system::system_error& error) {
    throw InputError(fmt::format("cannot listen on {}: {}", binding.text(), error.code().message()));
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
