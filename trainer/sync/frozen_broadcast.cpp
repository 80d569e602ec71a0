#include "trainer/sync/frozen_broadcast.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

namespace fedring::trainer {

void FrozenBroadcast::run(std::size_t owner, const channels::Callback& done) {
  if (bytes_ == 0) return done();
  continuations_.after(
      collective_.exchange(std::to_string(store_.digest())),
      [this, owner, done](const channels::Outcome& outcome) {
        const std::string& wanted = outcome.records[owner];
        if (std::ranges::all_of(outcome.records, [&](const std::string& each) { return each == wanted; }))
          return done();
        std::from_chars(wanted.data(), wanted.data() + wanted.size(), digest_);
        done_ = done;
        choose_source(owner);
      });
}

// The owner's program may still train for a round whose deadline has passed.
void FrozenBroadcast::choose_source(std::size_t owner) {
  const bool can_send = store_.digest() == digest_ && !store_.is_busy();
  continuations_.after(collective_.exchange(can_send ? "yes" : ""),
                       [this, owner](const channels::Outcome& outcome) {
                         const auto first = std::ranges::find(outcome.records, "yes");
                         source_ = first != outcome.records.end() ? first - outcome.records.begin() : owner;
                         begin_window(0);
                       });
}

void FrozenBroadcast::begin_window(std::uint64_t offset) {
  if (offset >= bytes_) {
    store_.set_digest(digest_);
    return std::exchange(done_, nullptr)();
  }
  const tensor::Buffer window = windows_.take(tensor::window_bytes).slice(0, bytes_ - offset);
  const channels::Callback move = alive_.wrap([this, offset, window] { move_window(offset, window); });
  rank_ == source_ ? store_.read(offset, window, move) : move();
}

// A store may keep its member waiting for longer than an operation of NCCL may take. So the members meet
// first.
void FrozenBroadcast::move_window(std::uint64_t offset, const tensor::Buffer& window) {
  const auto store = [this, offset, window](const channels::Outcome&) {
    const channels::Callback next = alive_.wrap([this, end = offset + window.size()] { begin_window(end); });
    store_.digest() == digest_ ? next() : store_.write(offset, window, next);
  };
  continuations_.after(collective_.exchange({}), [this, window, store](const channels::Outcome&) {
    continuations_.after(collective_.broadcast(window, source_), store);
  });
}

}  // namespace fedring::trainer
