#include "channels/collective/ring_transfers.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

namespace fedring::channels {
namespace {

using tensor::Buffer;
using Kind = Frame::Kind;

constexpr std::size_t segment_alignment = 64;
constexpr std::size_t largest_segment = chunk_bytes / 2;

void require_due(bool due) {
  if (!due) throw ProtocolError("a frame came out of turn");
}

// Segment s starts at rank s mod n. On the segment's first lap (reduce-scatter) each member adds its term, so
// the last member has the sum. On the second lap (all-gather) the sum is copied to the others. Each sum is
// made once, in an order that the ranks fix, and each member sends and receives 2(n-1)/n of the buffer.
class Allreduce final : public Transfer {
 public:
  Allreduce(RingRank own, Reduction reduction, tensor::Pool scratch)
      : scratch_(std::move(scratch)),
        own_(own),
        reduction_(std::move(reduction)),
        segment_(
            std::clamp(divide_up(reduction_.output.size(), own.size * segment_alignment) * segment_alignment,
                       segment_alignment, largest_segment)),
        next_own_(own.rank),
        due_(divide_up(reduction_.output.size(), segment_)) {
    assert(reduction_.input.empty() || reduction_.input.size() == reduction_.output.size());
    for (std::size_t s = 0; s < due_.size(); ++s) {
      due_[s] = {.partial = hops(s) > 0, .sum = hops(s) < own.size - 1};
      arrivals_ += static_cast<std::size_t>(due_[s].partial) + static_cast<std::size_t>(due_[s].sum);
    }
  }

  std::optional<RingMessage> originate() override {
    if (next_own_ >= due_.size()) return std::nullopt;
    const std::size_t offset = next_own_ * segment_;
    next_own_ += own_.size;
    const Buffer place = reduction_.output.slice(offset, segment_);
    const Buffer out = own_.size == 1 ? place : scratch_.take(largest_segment).slice(0, place.size());
    reduction_.begin(out.bytes(), offset);
    return RingMessage{Kind::partial, offset, out};
  }

  [[nodiscard]] std::size_t arrivals() const override { return arrivals_; }
  [[nodiscard]] bool is_urgent() const override { return true; }

  Buffer place(const Frame& frame) override {
    const std::size_t s = frame.offset / segment_;
    require_due(frame.offset % segment_ == 0 && s < due_.size());
    const bool originated = hops(s) > 0 || s < next_own_;
    require_due(originated && frame.kind == (due_[s].partial ? Kind::partial : Kind::chunk));
    require_due(std::exchange(due_[s].partial ? due_[s].partial : due_[s].sum, false));
    return reduction_.output.slice(frame.offset, segment_);
  }

  std::optional<RingMessage> absorb(RingMessage message) override {
    const std::size_t here = hops(message.offset / segment_);
    if (message.kind == Kind::chunk) return here + 2 < own_.size ? std::optional(message) : std::nullopt;

    reduction_.add_own(message.payload.bytes(), message.payload.bytes(), message.offset);
    if (here + 1 == own_.size) message.kind = Kind::chunk;
    return message;
  }

 private:
  struct Due {
    bool partial;
    bool sum;
  };

  [[nodiscard]] std::size_t hops(std::size_t segment) const {
    return own_.distance_from(segment % own_.size);
  }

  tensor::Pool scratch_;  // For a segment's first term, which thus stays in the cache.
  RingRank own_;
  Reduction reduction_;
  std::size_t segment_;
  std::size_t next_own_;
  std::vector<Due> due_;
  std::size_t arrivals_ = 0;
};

// The segments go down the chain from the source, in order.
class Broadcast final : public Transfer {
 public:
  Broadcast(RingRank own, Buffer buffer, std::size_t source)
      : buffer_(std::move(buffer)), is_source_(own.rank == source), is_last_(own.next() == source) {}

  std::optional<RingMessage> originate() override {
    if (!is_source_ || offset_ >= buffer_.size()) return std::nullopt;
    const std::size_t offset = offset_;
    return RingMessage{Kind::chunk, offset, take_segment()};
  }

  [[nodiscard]] std::size_t arrivals() const override {
    return is_source_ ? 0 : divide_up(buffer_.size(), largest_segment);
  }

  Buffer place(const Frame& frame) override {
    require_due(frame.kind == Kind::chunk && frame.offset == offset_);
    return take_segment();
  }

  std::optional<RingMessage> absorb(RingMessage message) override {
    return is_last_ ? std::nullopt : std::optional(message);
  }

 private:
  Buffer take_segment() {
    return buffer_.slice(std::exchange(offset_, offset_ + largest_segment), largest_segment);
  }

  Buffer buffer_;
  bool is_source_;
  bool is_last_;
  std::size_t offset_ = 0;
};

// A parcel's segments are passed on until they reach its receiver. A segment's offset is its *route*, which
// is sender * size + receiver.
class AllToAll final : public Transfer {
 public:
  AllToAll(RingRank own, Shuffle shuffle) : own_(own), shuffle_(std::move(shuffle)) {
    for (std::size_t from = 0; from < own.size; ++from) {
      for (std::size_t to = 0; to < own.size; ++to) {
        const bool passes =
            from != own.rank && own.distance_from(from) <= RingRank{to, own.size}.distance_from(from);
        due_.push_back(passes ? shuffle_.bytes(from, to) : 0);
        arrivals_ += divide_up(due_.back(), largest_segment);
      }
    }
  }

  // The parcel for the furthest member goes first.
  std::optional<RingMessage> originate() override {
    for (; hops_ > 0; --hops_, sent_ = 0) {
      const std::size_t to = (own_.rank + hops_) % own_.size;
      const Buffer segment = shuffle_.outgoing()[to].slice(sent_, largest_segment);
      sent_ += segment.size();
      if (!segment.empty()) return RingMessage{Kind::chunk, own_.rank * own_.size + to, segment};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t arrivals() const override { return arrivals_; }

  Buffer place(const Frame& frame) override {
    require_due(frame.kind == Kind::chunk && frame.offset < due_.size() && due_[frame.offset] > 0);
    const std::size_t bytes = std::min<std::uint64_t>(due_[frame.offset], largest_segment);
    const std::uint64_t left = std::exchange(due_[frame.offset], due_[frame.offset] - bytes);
    if (!ends_here(frame.offset)) return Buffer::unpooled(bytes);
    const Buffer& whole = shuffle_.incoming()[frame.offset / own_.size];
    return whole.slice(whole.size() - left, bytes);
  }

  std::optional<RingMessage> absorb(RingMessage message) override {
    return ends_here(message.offset) ? std::nullopt : std::optional(message);
  }

 private:
  [[nodiscard]] bool ends_here(std::uint64_t route) const { return route % own_.size == own_.rank; }

  RingRank own_;
  Shuffle shuffle_;
  std::vector<std::uint64_t> due_;  // By route, the bytes that have yet to arrive at this member.
  std::size_t arrivals_ = 0;
  std::size_t hops_ = own_.size - 1;  // The distance to the receiver of the parcel being sent.
  std::size_t sent_ = 0;
};

// Neighbours form *groups*. A message gathers a group's records on its way through the group, and then makes
// one lap, so a ring of one group needs two messages for each member. Several groups keep the messages small
// and all links busy. A message's offset is the rank of its last author, and each record in the message
// follows its length.
class Exchange final : public Transfer {
 public:
  Exchange(RingRank own, std::string record)
      : own_(own), group_size_(group_size_in(own.size)), records_(own.size), due_(own.size) {
    records_[own.rank] = std::move(record);
    for (std::size_t author = 0; author < own.size; ++author)
      due_[author] = ends_group(author) ? author != own.rank : author + 1 == own.rank;
    arrivals_ = std::ranges::count(due_, true);
  }

  std::optional<RingMessage> originate() override {
    if (first_with(own_.rank) != own_.rank || std::exchange(sent_, true)) return std::nullopt;
    return gathered();
  }

  [[nodiscard]] std::size_t arrivals() const override { return arrivals_; }

  Buffer place(const Frame& frame) override {
    require_due(frame.kind == Kind::message && frame.offset < own_.size && due_[frame.offset]);
    due_[frame.offset] = false;
    return Buffer::unpooled(frame.length);
  }

  std::optional<RingMessage> absorb(RingMessage message) override {
    std::string_view rest = message.payload.text();
    const auto take = [&rest](std::size_t bytes) {
      if (rest.size() < bytes) throw ProtocolError("a record is cut short");
      return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
    };
    for (std::size_t author = first_with(message.offset); author <= message.offset; ++author) {
      Length length = 0;
      std::memcpy(&length, take(sizeof length).data(), sizeof length);
      records_[author] = take(length);
    }
    if (!ends_group(message.offset)) return gathered();
    return message.offset == own_.next() ? std::nullopt : std::optional(message);
  }

  Outcome outcome() override { return {.records = std::move(records_)}; }

 private:
  using Length = std::uint32_t;

  // In a ring of two, a group of both would save no message, and would wait twice as long. In a large ring
  // the records are large too, as they name members, and a group's records must fit in one message.
  static std::size_t group_size_in(std::size_t ring) {
    return ring == 2 ? 1 : std::clamp<std::size_t>(1024 / ring, 1, 16);
  }

  [[nodiscard]] std::size_t first_with(std::size_t rank) const { return rank - rank % group_size_; }
  [[nodiscard]] bool ends_group(std::size_t rank) const {
    return rank + 1 == std::min(first_with(rank) + group_size_, own_.size);
  }

  [[nodiscard]] RingMessage gathered() const {
    std::string text;
    for (std::size_t author = first_with(own_.rank); author <= own_.rank; ++author) {
      const auto length = static_cast<Length>(records_[author].size());
      text.append(reinterpret_cast<const char*>(&length), sizeof length).append(records_[author]);
    }
    return {Kind::message, own_.rank, Buffer::copy_of(text)};
  }

  RingRank own_;
  std::size_t group_size_;
  std::vector<std::string> records_;
  std::vector<bool> due_;  // By offset, whether that message has yet to arrive.
  std::size_t arrivals_ = 0;
  bool sent_ = false;
};

}  // namespace

std::unique_ptr<Transfer> make_allreduce(RingRank own, const Reduction& reduction,
                                         const tensor::Pool& scratch) {
  return std::make_unique<Allreduce>(own, reduction, scratch);
}

std::unique_ptr<Transfer> make_broadcast(RingRank own, const Buffer& buffer, std::size_t source) {
  return std::make_unique<Broadcast>(own, buffer, source);
}

std::unique_ptr<Transfer> make_all_to_all(RingRank own, const Shuffle& shuffle) {
  return std::make_unique<AllToAll>(own, shuffle);
}

std::unique_ptr<Transfer> make_exchange(RingRank own, std::string record) {
  return std::make_unique<Exchange>(own, std::move(record));
}

}  // namespace fedring::channels
