#include "channels/collective/tcp_ring.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "channels/collective/ring_transfers.hpp"
#include "channels/collective/sequenced.hpp"

namespace fedring::channels {
namespace {

constexpr std::size_t most_early_callers = 16;
/// How many of this member's own segments wait in the send queue. With two, one is prepared while the other
/// is sent.
constexpr int send_window = 2;
/// In an allreduce the next segment is about to come, and a core that has gone to sleep is slow to wake.
constexpr Duration longest_poll(200);

}  // namespace

// A member always reads while an operation runs, whatever it has left to send, so full socket buffers cannot
// deadlock the ring.
class RingPort::Ring final : public Sequenced {
 public:
  Ring(RingPort& port, std::uint64_t view, const std::vector<job::Address>& members, std::size_t rank,
       std::string name)
      : Sequenced(port.loop_, rank),
        port_(port),
        view_(view),
        name_(std::move(name)),
        own_{rank, members.size()},
        timer_(port.loop_) {
    port.rings_.push_back(this);
    if (alone()) return;
    const Port::Options& options = port.options_;
    Link& next =
        next_.emplace(options.network.dial_ring_peer(port.loop_, members[own_.next()], options.patience),
                      Fence{options.job, view});
    watch(next, own_.next());
    next.send_message(name_ + std::to_string(rank));
    next.send_heartbeats(port.loop_, options.failure_timeout);
    timer_.after(options.patience, [this] { fail(own_.previous(), "it did not connect"); });
  }

  Ring(Ring&&) = delete;
  ~Ring() override {
    cancel();
    std::erase(port_.rings_, this);
  }

  [[nodiscard]] bool awaits(const Caller& caller) const {
    return !alone() && !failed() && !previous_ && caller.view == view_ &&
           caller.greeting == name_ + std::to_string(own_.previous());
  }

  void connect(Link link) {
    timer_.cancel();
    Link& previous = previous_.emplace(std::move(link));
    watch(previous, own_.previous());
    previous.expect_heartbeats(port_.loop_, port_.options_.failure_timeout);
    if (transfer_) begin();
  }

  Handle allreduce(const Reduction& reduction) override {
    return run(make_allreduce(own_, reduction, scratch_));
  }

  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override {
    return run(make_broadcast(own_, buffer, source));
  }

  Handle all_to_all(const Shuffle& shuffle) override { return run(make_all_to_all(own_, shuffle)); }

  Handle exchange(std::string record) override { return run(make_exchange(own_, std::move(record))); }

 private:
  [[nodiscard]] bool alone() const { return own_.size == 1; }
  [[nodiscard]] Transfer& transfer() const { return *transfer_; }

  void watch(Link& link, std::size_t neighbour) {
    link.on_failure([this, &link, neighbour](const std::string& cause, bool is_protocol_error) {
      if (is_protocol_error) log_dropped(link.peer().name, cause);
      fail(neighbour, cause);
    });
  }

  Handle run(std::shared_ptr<Transfer> transfer) {
    return enqueue([this, transfer = std::move(transfer)] {
      transfer_ = transfer;
      if (alone() || previous_) begin();
    });
  }

  void begin() {
    ++sequence_;
    arrivals_left_ = transfer().arrivals();
    for (int i = 0; i < send_window; ++i) originate();
    proceed();
  }

  void originate() {
    if (auto message = transfer().originate()) send(*message, true);
  }

  void send(const RingMessage& message, bool own) {
    ++sends_left_;
    auto sent = [this, own] {
      if (own) originate();
      if (--sends_left_ == 0 && arrivals_left_ == 0) conclude();
    };
    // A lone member has nobody to send to, but still yields to the loop between segments.
    if (!next_) return port_.loop_.post(unless_failed(sent));
    // Within a site, TCP's own checksum is trusted with tensors.
    next_->send({message.kind, sequence_, message.offset, message.kind == Frame::Kind::message},
                message.payload, sent);
  }

  void proceed() {
    if (arrivals_left_ == 0) {
      if (sends_left_ == 0) conclude();
      return;
    }
    const auto place = [this](const Frame& frame) {
      if (frame.transfer != sequence_) throw ProtocolError("a frame is for another transfer");
      return transfer().place(frame);
    };
    if (transfer().is_urgent()) spin();
    previous_.value().receive(place, [this](const Frame& frame, const tensor::Buffer& payload) {
      if (auto message = transfer().absorb({frame.kind, frame.offset, payload})) send(*message, false);
      --arrivals_left_;
      proceed();
    });
  }

  /// Keeps the loop polling its sockets for a moment.
  void spin() {
    if (!std::exchange(spins_until_, steady_time() + longest_poll)) poll();
  }

  void poll() {
    if (!transfer_ || steady_time() > spins_until_.value()) return spins_until_.reset();
    port_.loop_.post(unless_failed([this] {
      ::sched_yield();  // Another process may need this core all the same.
      poll();
    }));
  }

  void conclude() { finish(std::exchange(transfer_, nullptr)->outcome()); }

  // A healthy link stays open until the ring is destroyed. Closing it would send the failure round the ring,
  // and have every member blame an innocent neighbour.
  void stop() override {
    timer_.cancel();
    transfer_.reset();
    if (next_) next_->mute();
    if (previous_) previous_->mute();
  }

  RingPort& port_;
  std::uint64_t view_;
  std::string name_;
  RingRank own_;
  Timer timer_;
  tensor::Pool scratch_;
  std::optional<Link> next_;
  std::optional<Link> previous_;

  std::shared_ptr<Transfer> transfer_;  // The transfer under way.
  std::uint64_t sequence_ = 0;
  std::size_t arrivals_left_ = 0;
  std::size_t sends_left_ = 0;
  std::optional<Duration> spins_until_;
};

RingPort::RingPort(Loop& loop, const Port::Options& options)
    : loop_(loop),
      options_(options),
      port_(loop, options, [this](Link link, const Frame& frame, std::string_view greeting) {
        if (diverted_ && greeting.starts_with(diverted_->first))
          return diverted_->second(std::move(link), frame, greeting);
        if (callers_.size() == most_early_callers) callers_.pop_front();
        callers_.push_back({frame.fence.view, std::string(greeting), std::move(link)});
        pair_up();
      }) {}

std::unique_ptr<Collective> RingPort::form(std::uint64_t view, const std::vector<job::Address>& members,
                                           std::size_t rank, const std::string& name) {
  auto ring = std::make_unique<Ring>(*this, view, members, rank, name);
  callers_.remove_if([view](const Caller& caller) { return caller.view < view; });
  pair_up();
  return ring;
}

void RingPort::pair_up() {
  for (Ring* ring : rings_) {
    const auto caller =
        std::ranges::find_if(callers_, [ring](const Caller& each) { return ring->awaits(each); });
    if (caller == callers_.end()) continue;
    ring->connect(std::move(caller->link));
    callers_.erase(caller);
  }
}

}  // namespace fedring::channels
