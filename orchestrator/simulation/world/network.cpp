#include "orchestrator/simulation/world/network.hpp"

#include <array>
#include <list>
#include <optional>
#include <utility>

namespace fedring::simulation {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr Duration least_latency = microseconds(50);
constexpr Duration most_latency = milliseconds(2);
constexpr Duration retransmission = milliseconds(100);

}  // namespace

class Socket::Wire : public std::enable_shared_from_this<Wire> {
 public:
  Wire(Network& network, const ProcessRef& from, const ProcessRef& to)
      : network_(network), ends_{{{from}, {to}}} {}

  [[nodiscard]] bool touches(const std::string& name) const {
    return ends_[0].process->name == name || ends_[1].process->name == name;
  }

  void on_close(std::size_t side, Callback closed) { ends_.at(side).closed = std::move(closed); }

  void send(std::size_t side, Callback arrival, Duration bulk) {
    End& end = ends_.at(1 - side);
    if (broken_ || !end.open) return;
    World& world = network_.world_;
    end.on_the_way.push_back(
        {std::move(arrival), world.now() + world.between(least_latency, most_latency), bulk});
    if (end.on_the_way.size() == 1) carry(1 - side);
  }

  void close(std::size_t side) {
    End& end = ends_.at(side);
    end.open = false;
    end.closed = nullptr;
    // Whatever the closing end had not finished writing is lost.
    auto& outgoing = ends_.at(1 - side).on_the_way;
    bool cut = false;
    for (auto& [arrival, earliest, bulk] : outgoing) {
      cut = cut || (bulk > Duration{} && network_.world_.one_in(2));
      if (cut) arrival = [] {};
    }
    send(side, [this, side] { tell_closed(1 - side); }, {});
  }

  [[nodiscard]] bool is_open() const { return !broken_ && ends_[0].open && ends_[1].open; }
  [[nodiscard]] bool is_blocked() const {
    return network_.blocked(ends_[0].process->name, ends_[1].process->name);
  }

  /// The end that goes deaf gives up after the timeout. Its peer then hears no heartbeats either.
  void swallow_towards(std::size_t side) {
    World& world = network_.world_;
    world.note("FAULT", "  {} hears no more from {}", ends_.at(side).process->name,
               ends_.at(1 - side).process->name);
    ends_.at(side).is_deaf = true;
    const Duration delay = world.between(network_.timeout_, network_.timeout_ * 5 / 4);
    world.after(delay, [self = shared_from_this(), side] { self->give_up(side); });
    world.after(2 * delay, [self = shared_from_this(), side] { self->give_up(1 - side); });
  }

  /// The peers of a frozen process give up on it. The broker does not, because its keep-alive is much longer.
  void give_up_on(const ProcessRef& frozen) {
    for (const std::size_t side : {0, 1}) {
      if (ends_.at(1 - side).process == frozen && ends_.at(side).process->name != "broker") give_up(side);
    }
  }

  void break_off() {
    if (std::exchange(broken_, true)) return;
    for (const std::size_t side : {0, 1}) hand_over(side, [this, side] { tell_closed(side); });
  }

 private:
  struct Packet {
    Callback arrival;
    Time earliest;  // Latencies overlap, and times on the wire add up.
    Duration bulk;
  };
  struct End {
    ProcessRef process;
    bool open = true;
    Callback closed;
    std::list<Packet> on_the_way;
    std::optional<Time> stuck_since;
    bool is_deaf = false;
  };

  void give_up(std::size_t side) {
    ends_.at(side).is_deaf = true;
    hand_over(side, [this, side] { tell_closed(side); });
  }

  void tell_closed(std::size_t side) {
    if (const Callback closed = std::exchange(ends_.at(side).closed, nullptr)) closed();
  }

  // A frozen process keeps the callback, and the wire keeps the process, so the callback must not keep the
  // wire.
  void hand_over(std::size_t side, Callback arrival) {
    network_.world_.after({}, ends_.at(side).process,
                          [weak = weak_from_this(), side, arrival = std::move(arrival)] {
                            if (const auto self = weak.lock(); self && self->ends_.at(side).open) arrival();
                          });
  }

  void carry(std::size_t side) {
    World& world = network_.world_;
    const Packet& next = ends_.at(side).on_the_way.front();
    const Duration delay = std::max(next.earliest - world.now(), Duration{}) + next.bulk;
    world.after(delay, [self = shared_from_this(), side] { self->land(side); });
  }

  void land(std::size_t side) {
    if (broken_) return;
    End& end = ends_.at(side);
    World& world = network_.world_;
    if (is_blocked()) {
      if (!end.stuck_since) end.stuck_since = world.now();
      if (world.now() - *end.stuck_since > network_.timeout_) return break_off();
      return world.after(retransmission, [self = shared_from_this(), side] { self->land(side); });
    }
    end.stuck_since.reset();
    if (!end.is_deaf) hand_over(side, std::move(end.on_the_way.front().arrival));
    end.on_the_way.pop_front();
    if (!end.on_the_way.empty()) carry(side);
  }

  Network& network_;
  std::array<End, 2> ends_;
  bool broken_ = false;
};

Socket::~Socket() {
  if (wire_) wire_->close(side_);
}

void Socket::send(Callback arrival, Duration bulk) const { wire_->send(side_, std::move(arrival), bulk); }

void Socket::on_close(Callback closed) const { wire_->on_close(side_, std::move(closed)); }

std::pair<Socket, Socket> Network::connect(const ProcessRef& from, const ProcessRef& to) {
  const auto wire = std::make_shared<Socket::Wire>(*this, from, to);
  if (wires_.size() == wires_.capacity())
    std::erase_if(wires_, [](const auto& each) { return each.expired(); });
  wires_.push_back(wire);
  return {Socket(wire, 0), Socket(wire, 1)};
}

void Network::block(const std::string& one, const std::string& other, Duration time) {
  world_.after(time, [this, block = blocks_.emplace(one, other)] { blocks_.erase(block); });
  world_.after(timeout_, [this] {
    for (const auto& wire : wires()) {
      if (wire->is_blocked()) wire->break_off();
    }
  });
}

void Network::reset(const std::string& name) {
  for (const auto& wire : wires()) {
    if (wire->touches(name)) wire->break_off();
  }
}

void Network::swallow_one() {
  std::vector<std::shared_ptr<Socket::Wire>> open = wires();
  std::erase_if(open, [](const auto& wire) { return !wire->is_open(); });
  if (open.empty()) return;
  Socket::Wire& wire = *open[world_.below(open.size())];
  const std::size_t side = world_.below(2);
  wire.swallow_towards(side);
  if (world_.one_in(2)) wire.swallow_towards(1 - side);
}

void Network::swallow_between(const std::string& one, const std::string& other) {
  for (const auto& wire : wires()) {
    if (!wire->is_open() || !wire->touches(one) || !wire->touches(other)) continue;
    for (const std::size_t side : {0, 1}) wire->swallow_towards(side);
  }
}

void Network::note_freeze(const ProcessRef& process) {
  world_.after(timeout_, [this, process] {
    if (!process->frozen || !process->alive) return;
    for (const auto& wire : wires()) wire->give_up_on(process);
    note_freeze(process);
  });
}

std::vector<std::shared_ptr<Socket::Wire>> Network::wires() const {
  std::vector<std::shared_ptr<Socket::Wire>> all;
  for (const auto& each : wires_) {
    if (auto wire = each.lock()) all.push_back(std::move(wire));
  }
  return all;
}

bool Network::blocked(const std::string& one, const std::string& other) const {
  return std::ranges::any_of(blocks_, [&](const auto& block) {
    const auto& [a, b] = block;
    return (a == one && (b.empty() || b == other)) || (a == other && (b.empty() || b == one));
  });
}

}  // namespace fedring::simulation
