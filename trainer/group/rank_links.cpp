// A request is one frame, with the copy as its transfer and the offset as its offset. A chunk asks for a
// write. A message with a size in it asks for a read, and with a second number for a copy from the
// buffer of that name. An empty message asks for a drop. The answer is a chunk for a read, and an empty
// message for anything else.
#include "trainer/group/rank_links.hpp"

#include <fmt/core.h>

#include <charconv>
#include <utility>

namespace fedring::trainer {
namespace {

using channels::Callback;
using channels::Frame;
using tensor::Buffer;

/// 0 if the text is no number.
std::size_t number_in(std::string_view text) {
  std::size_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Within a site, TCP's own checksum is trusted with tensors.
Frame chunk_of(CopyId copy, std::uint64_t offset) {
  return {.kind = Frame::Kind::chunk, .transfer = copy.value, .offset = offset, .checked = false};
}

}  // namespace

class RankLinks::Remote final : public RankMemory {
 public:
  [[nodiscard]] bool is_connected() const { return link_.has_value(); }

  void connect(channels::Link link) {
    link_.emplace(std::move(link));
    for (const auto& [frame, payload] : std::exchange(unsent_, {})) link_->send(frame, payload);
    await_answer();
  }

  void read(CopyId copy, std::uint64_t offset, const Buffer& out, Callback done) override {
    ask({.transfer = copy.value, .offset = offset}, Buffer::copy_of(std::to_string(out.size())),
        {out, std::move(done)});
  }

  void write(CopyId copy, std::uint64_t offset, const Buffer& in, Callback done) override {
    ask(chunk_of(copy, offset), in, {.done = std::move(done)});
  }

  void copy(CopyId from, CopyId to, std::uint64_t offset, std::uint64_t bytes, Callback done) override {
    ask({.transfer = to.value, .offset = offset}, Buffer::copy_of(fmt::format("{} {}", bytes, from.value)),
        {.done = std::move(done)});
  }

  void drop(CopyId copy) override {
    ask({.transfer = copy.value}, {}, {.done = [] {}});
  }

 private:
  struct Answer {
    Buffer place;
    Callback done;
  };

  void ask(const Frame& frame, const Buffer& payload, Answer answer) {
    due_.push_back(std::move(answer));
    if (link_) return link_->send(frame, payload);
    unsent_.emplace_back(frame, payload);
  }

  // A link reports its end only while it is asked to receive, so it is always asked.
  void await_answer() {
    const auto place = [this](const Frame& /*frame*/) {
      if (due_.empty()) throw ProtocolError("it answers a request that was not made");
      return due_.front().place;
    };
    link_.value().receive(place, [this](const Frame& /*frame*/, const Buffer& /*payload*/) {
      const Callback done = std::move(due_.front().done);
      due_.pop_front();
      await_answer();
      done();
    });
  }

  std::optional<channels::Link> link_;
  std::vector<std::pair<Frame, Buffer>> unsent_;
  std::deque<Answer> due_;
};

RankLinks::RankLinks(channels::Loop& loop, const channels::Port::Options& options,
                     const roles::GroupIdentity& group, std::size_t rank, RankMemory* own, Broke broke)
    : loop_(loop), options_(options), group_(group), rank_(rank), own_(own), broke_(std::move(broke)) {
  while (rank == 0 && remotes_.size() + 1 < group.size) remotes_.push_back(std::make_unique<Remote>());
}

RankLinks::~RankLinks() = default;

RankMemory& RankLinks::memory_of(std::size_t rank) { return rank == 0 ? *own_ : *remotes_.at(rank - 1); }

void RankLinks::connect(const job::Address& address) {
  if (rank_ == 0) {
    return patience_.after(options_.patience, [this] {
      const auto absent = std::ranges::find(remotes_, false, &Remote::is_connected);
      if (absent != remotes_.end())
        broke_(fmt::format("rank {} did not connect", absent - remotes_.begin() + 1));
    });
  }
  channels::Link& link = to_first_.emplace(options_.network.dial_ring_peer(loop_, address, options_.patience),
                                           channels::Fence{options_.job, group_.id.value});
  link.send_message(fmt::format("{}{}", greeting, rank_));
  watch(link, 0);
  serve_next();
}

void RankLinks::accept(channels::Link link, const Frame& frame, std::string_view text) {
  const std::size_t rank = number_in(text.substr(greeting.size()));
  if (frame.fence.view != group_.id.value || rank == 0 || rank > remotes_.size() ||
      remotes_[rank - 1]->is_connected())
    throw ProtocolError("it is no rank of this process group");
  watch(link, rank);
  remotes_[rank - 1]->connect(std::move(link));
}

void RankLinks::watch(channels::Link& link, std::size_t peer) {
  link.on_failure([this, peer](const std::string& cause, bool /*is_protocol_error*/) {
    broke_(fmt::format("its link to rank {} has failed: {}", peer, cause));
  });
  link.send_heartbeats(loop_, options_.failure_timeout);
  link.expect_heartbeats(loop_, options_.failure_timeout);
}

void RankLinks::serve_next() {
  const auto place = [this](const Frame& frame) {
    return chunks_.take(channels::chunk_bytes).slice(0, frame.length);
  };
  to_first_.value().receive(place, std::bind_front(&RankLinks::serve, this));
}

void RankLinks::serve(const Frame& request, const Buffer& payload) {
  if (own_ == nullptr) throw ProtocolError("it asks for a shard, and the model is not sharded");
  const CopyId copy{request.transfer};
  const auto answer = [this](const Frame& frame, const Buffer& data) -> Callback {
    return alive_.wrap([this, frame, data] {
      to_first_.value().send(frame, data);
      serve_next();
    });
  };
  if (request.kind == Frame::Kind::chunk) return own_->write(copy, request.offset, payload, answer({}, {}));
  if (payload.empty()) {
    own_->drop(copy);
    return answer({}, {})();
  }
  const std::string_view text = payload.text();
  if (const std::size_t space = text.find(' '); space != std::string_view::npos)
    return own_->copy({number_in(text.substr(space + 1))}, copy, request.offset, number_in(text),
                      answer({}, {}));
  const Buffer out = chunks_.take(channels::chunk_bytes).slice(0, number_in(text));
  own_->read(copy, request.offset, out, answer(chunk_of(copy, request.offset), out));
}

}  // namespace fedring::trainer
