#include "channels/tcp_ring.hpp"

#include <algorithm>
#include <cassert>
#include <deque>
#include <stdexcept>

#include "channels/ring_transfers.hpp"

namespace fedring::channels {
namespace {

constexpr std::size_t most_early_callers = 16;
/// Own segments that wait in the send queue. With two, one is prepared while the other goes.
constexpr int send_window = 2;

void require_host(const Placement& placement) {
  if (placement.device) throw std::invalid_argument("the TCP ring takes host memory");
}

}  // namespace

// A member always reads while an operation runs, whatever it has left to send, so full socket buffers cannot
// deadlock the ring.
class RingPort::Ring final : public Collective {
 public:
  Ring(RingPort& port, std::uint64_t view, const std::vector<job::Address>& members, std::size_t rank)
      : port_(port), view_(view), seat_{rank, members.size()}, timer_(port.loop_) {
    assert(port.ring_ == nullptr);
    port.ring_ = this;
    if (alone()) return;
    const Port::Options& options = port.options_;
    Link& next =
        next_.emplace(dial(port.loop_, members[seat_.next()], options.patience), Fence{options.job, view});
    next.on_failure([this](const std::string& cause, bool) { fail(seat_.next(), cause); });
    next.send_message(std::to_string(rank));
    timer_.after(options.patience, [this] { fail(seat_.previous(), "it did not connect"); });
  }

  Ring(Ring&&) = delete;
  ~Ring() override {
    cancel();
    port_.ring_ = nullptr;
  }

  [[nodiscard]] bool awaits(const Caller& caller) const {
    return !alone() && !failure_ && !previous_ && caller.view == view_ &&
           caller.rank == std::to_string(seat_.previous());
  }

  void connect(Link link) {
    timer_.cancel();
    previous_.emplace(std::move(link)).on_failure([this](const std::string& cause, bool garbage) {
      if (garbage) log_dropped(previous_.value().peer(), cause);
      fail(seat_.previous(), cause);
    });
    if (!queue_.empty()) begin();
  }

  Handle allreduce(const Reduction& reduction) override {
    require_host(reduction.placement);
    return enqueue(make_allreduce(seat_, reduction));
  }

  Handle broadcast(const tensor::Buffer& buffer, std::size_t source, const Placement& placement) override {
    require_host(placement);
    return enqueue(make_broadcast(seat_, buffer, source));
  }

  Handle exchange(std::string record) override { return enqueue(make_exchange(seat_, std::move(record))); }

  void cancel() override { fail(seat_.rank, "cancelled"); }

 private:
  struct Operation {
    std::unique_ptr<Transfer> transfer;
    Handle handle;
  };

  [[nodiscard]] bool alone() const { return seat_.size == 1; }
  [[nodiscard]] Transfer& transfer() const { return *queue_.front().transfer; }

  Handle enqueue(std::unique_ptr<Transfer> transfer) {
    Handle handle(port_.loop_);
    if (failure_) {
      handle.finish({failure_});
    } else {
      queue_.push_back({std::move(transfer), handle});
      if (queue_.size() == 1 && (alone() || previous_)) begin();
    }
    return handle;
  }

  void begin() {
    ++sequence_;
    arrivals_left_ = transfer().arrivals();
    for (int i = 0; i < send_window; ++i) originate();
    proceed();
  }

  void originate() {
    if (auto parcel = transfer().originate()) send(*parcel, true);
  }

  void send(const Parcel& parcel, bool own) {
    ++sends_left_;
    auto sent = [this, own] {
      if (own) originate();
      if (--sends_left_ == 0 && arrivals_left_ == 0) finish();
    };
    // Alone there is nobody to send to, but the loop still gets its turn between segments.
    if (!next_)
      return port_.loop_.post([alive = std::weak_ptr(alive_), sent] {
        if (alive.lock()) sent();
      });
    // Within a site, TCP's own checksum is trusted with tensors.
    next_->send({parcel.kind, sequence_, parcel.offset, parcel.kind == Frame::Kind::message}, parcel.payload,
                sent);
  }

  void proceed() {
    if (arrivals_left_ == 0) {
      if (sends_left_ == 0) finish();
      return;
    }
    const auto place = [this](const Frame& frame) {
      if (frame.round != sequence_) throw Garbled("a frame is for another transfer");
      return transfer().place(frame);
    };
    previous_.value().receive(place, [this](const Frame& frame, const tensor::Buffer& payload) {
      if (auto parcel = transfer().absorb({frame.kind, frame.offset, payload})) send(*parcel, false);
      --arrivals_left_;
      proceed();
    });
  }

  void finish() {
    queue_.front().handle.finish(transfer().outcome());
    queue_.pop_front();
    if (!queue_.empty()) begin();
  }

  // A healthy link stays open until the ring is destroyed. Closing it would send the failure round the ring,
  // and have every member blame an innocent neighbour.
  void fail(std::size_t peer, const std::string& cause) {
    if (failure_) return;
    failure_ = {peer, cause};
    alive_.reset();
    timer_.cancel();
    if (next_) next_->mute();
    if (previous_) previous_->mute();
    for (const Operation& operation : queue_) operation.handle.finish({failure_});
    queue_.clear();
  }

  RingPort& port_;
  std::uint64_t view_;
  RingSeat seat_;
  Timer timer_;
  std::optional<Link> next_;
  std::optional<Link> previous_;
  std::optional<Outcome::Failure> failure_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();

  std::deque<Operation> queue_;  // The first is under way.
  std::uint64_t sequence_ = 0;
  std::size_t arrivals_left_ = 0;
  std::size_t sends_left_ = 0;
};

RingPort::RingPort(Loop& loop, const Port::Options& options)
    : loop_(loop),
      options_(options),
      port_(loop, options, [this](Link link, const Frame& frame, std::string_view rank) {
        if (callers_.size() == most_early_callers) callers_.pop_front();
        callers_.push_back({frame.fence.view, std::string(rank), std::move(link)});
        pair_up();
      }) {}

std::unique_ptr<Collective> RingPort::form(std::uint64_t view, const std::vector<job::Address>& members,
                                           std::size_t rank) {
  auto ring = std::make_unique<Ring>(*this, view, members, rank);
  callers_.remove_if([view](const Caller& caller) { return caller.view < view; });
  pair_up();
  return ring;
}

void RingPort::pair_up() {
  if (ring_ == nullptr) return;
  const auto caller =
      std::ranges::find_if(callers_, [this](const Caller& each) { return ring_->awaits(each); });
  if (caller == callers_.end()) return;
  ring_->connect(std::move(caller->link));
  callers_.erase(caller);
}

}  // namespace fedring::channels
