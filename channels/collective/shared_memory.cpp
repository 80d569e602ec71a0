#include "channels/collective/shared_memory.hpp"

#include <sched.h>

#include <algorithm>
#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"
#include "tensor/copy.hpp"

namespace fedring::channels {
namespace {

using Counters = SharedSegment::Counters;
constexpr std::size_t slice_bytes = SharedSegment::slice_bytes;
constexpr std::size_t cache_line = 64;
/// A larger output would have left the cache before it is used, so it is written past the cache.
constexpr std::size_t most_to_cache = std::size_t{4} << 20U;

/// About what it costs to sleep and be woken.
constexpr Duration longest_spin(100);
/// After working this long, an operation yields to the loop's other callbacks.
constexpr Duration longest_work(2000);
constexpr Duration watch_period = std::chrono::milliseconds(100);

}  // namespace

SharedMemory::SharedMemory(Loop& loop, std::unique_ptr<Collective> control, std::vector<std::size_t> group,
                           std::size_t rank)
    : Sequenced(loop, rank),
      control_(std::move(control)),
      group_(std::move(group)),
      own_(std::ranges::find(group_, rank) - group_.begin()),
      doorbell_(loop),
      watchdog_(loop) {
  assert(own_ < group_.size());
  enqueue([this] {
    after(control_->exchange(usable_cores().to_string() + doorbell_.address()),
          [this](const Outcome& outcome) { on_peer_records(outcome.records); });
  });
}

void SharedMemory::on_peer_records(const std::vector<std::string>& records) {
  Cores cores;
  for (const std::size_t member : group_) {
    const std::string& record = records[member];
    if (record.size() < cores.size() || record.find_first_not_of("01") < cores.size())
      return fail(member, "it called a different collective operation");
    cores |= Cores(record, 0, cores.size());
    doorbells_.push_back(record.substr(cores.size()));
  }
  spins_ = group_.size() <= cores.count();
  watchdog_.every(watch_period, [this] { check_on_others(); });
  own_ == 0 ? attach(std::nullopt) : sleep();
}

// The group's first member makes the shared memory, and each member hands it to the next.
void SharedMemory::attach(const std::optional<Descriptor>& received) {
  try {
    const auto made = received ? std::nullopt : std::optional(SharedSegment::create(group_.size()));
    const Descriptor& memory = received ? *received : *made;
    segment_.emplace(memory, group_.size());
    if (own_ + 1 < group_.size() && !doorbell_.ring(doorbells_[own_ + 1], &memory))
      return fail(group_[own_ + 1], "it cannot be handed the shared memory");
  } catch (const RunError& error) {
    return fail(rank(), error.what());
  }
  finish();
}

Handle SharedMemory::broadcast(const tensor::Buffer& buffer, std::size_t source) {
  return run({{.output = buffer}, std::ranges::find(group_, source) - group_.begin(), false});
}

// Members on other hosts are reached only over the ring.
Handle SharedMemory::all_to_all(const Shuffle& shuffle) {
  if (group_.size() < shuffle.members())
    return delegate([this, shuffle] { return control_->all_to_all(shuffle); });
  return run(
      {.collects = false, .shuffle = shuffle, .slices = divide_up(shuffle.largest(), parcel_piece_bytes())});
}

Handle SharedMemory::exchange(std::string record) {
  return delegate([this, record = std::move(record)] { return control_->exchange(record); });
}

Handle SharedMemory::run(Call call) {
  return enqueue([this, call = std::move(call)] {
    Call& started = call_.emplace(call);
    started.first = segment_.value().counters(own_).collected;
    started.end = started.first + call.slices;
    work();
  });
}

void SharedMemory::work() {
  if (!call_) return;
  Counters& own = segment_.value().counters(own_);
  const Duration began = steady_time();
  for (Duration advanced = began; own.collected < call_.value().end;) {
    const bool moved = advance(call_.value());
    if (failed()) return;
    const Duration now = steady_time();
    if (moved) {
      advanced = now;
      if (now - began > longest_work) return loop().post(unless_failed([this] { work(); }));
    } else if (spins_ && now - advanced < longest_spin) {
      ::sched_yield();  // Another process may need this core all the same.
      // Looks once more after setting the flag, or a wake-up could be missed.
    } else if (own.asleep.exchange(true)) {
      return sleep();
    }
  }
  own.asleep = false;
  call_.reset();
  finish();
}

// Does one action if any is possible, and prefers those that other members wait for.
bool SharedMemory::advance(const Call& call) {
  const Counters& own = segment_.value().counters(own_);
  if (own.combined < own.published && all_reached(&Counters::published, own.combined + 1)) {
    combine(call, own.combined);
    if (!failed()) count(&Counters::combined);
  } else if (own.collected < own.combined && all_reached(&Counters::combined, own.collected + 1)) {
    collect(call, own.collected);
    count(&Counters::collected);
  } else if (own.published < call.end &&
             (own.published < SharedSegment::depth ||
              all_reached(&Counters::collected, own.published + 1 - SharedSegment::depth))) {
    publish(call, own.published);
    count(&Counters::published);
  } else {
    return false;
  }
  return true;
}

bool SharedMemory::all_reached(Counter counter, std::uint64_t count) const {
  for (std::size_t member = 0; member < group_.size(); ++member) {
    if (segment_.value().counters(member).*counter < count) return false;
  }
  return true;
}

// Each action waits for all members, so only the last member to reach a count wakes the sleepers.
void SharedMemory::count(Counter counter) {
  Counters& own = segment_.value().counters(own_);
  if (own.asleep) own.asleep = false;
  if (!all_reached(counter, ++(own.*counter))) return;
  for (std::size_t member = 0; member < group_.size(); ++member) {
    std::atomic<bool>& asleep = segment_.value().counters(member).asleep;
    if (asleep && asleep.exchange(false)) doorbell_.ring(doorbells_[member]);
  }
}

void SharedMemory::sleep() {
  if (!std::exchange(listening_, true)) doorbell_.when_rung(unless_failed([this] { wake(); }));
}

void SharedMemory::wake() {
  listening_ = false;
  const std::optional<Descriptor> received = doorbell_.answer();
  if (segment_) return work();
  received ? attach(received) : sleep();
}

// A dead member's counters just stand still, but its doorbell is gone, which shows the death.
void SharedMemory::check_on_others() {
  if (!listening_ || (segment_ && !call_)) return;
  for (std::size_t member = 0; member < group_.size(); ++member) {
    const bool needed = segment_ ? segment_->counters(member).collected < call_.value().end : member < own_;
    if (needed && member != own_ && !doorbell_.ring(doorbells_[member]))
      return fail(group_[member], "it has left the shared memory");
  }
}

void SharedMemory::stop() {
  watchdog_.cancel();
  control_->cancel();
  call_.reset();
}

SharedMemory::Piece SharedMemory::piece_of(const Call& call, std::uint64_t slice, std::size_t member) const {
  const std::size_t start = (slice - call.first) * slice_bytes;
  const std::size_t length = std::min(slice_bytes, call.reduction.output.size() - start);
  if (call.source) return {0, start, length};
  const std::size_t each = divide_up(length, group_.size() * cache_line) * cache_line;
  const std::size_t offset = std::min(member * each, length);
  return {offset, start + offset, std::min(each, length - offset)};
}

std::size_t SharedMemory::parcel_piece_bytes() const {
  return slice_bytes / group_.size() / cache_line * cache_line;
}

tensor::Out SharedMemory::part_of(const tensor::Buffer& parcel, const Call& call, std::uint64_t slice) const {
  const std::size_t bytes = parcel_piece_bytes();
  return parcel.slice(std::min((slice - call.first) * bytes, parcel.size()), bytes).bytes();
}

std::uint64_t SharedMemory::signature_of(const Call& call) {
  if (call.shuffle) return ~call.slices;
  return call.reduction.output.size() << 16U | (call.source ? *call.source + 1 : 0) << 4U |
         static_cast<std::uint64_t>(call.reduction.dtype);
}

tensor::Out SharedMemory::term_of(std::size_t member, std::uint64_t slice, const Piece& piece) const {
  return segment_.value().slot(member % group_.size(), slice).subspan(piece.in_slot, piece.bytes);
}

void SharedMemory::deliver(const Call& call, const Piece& piece, tensor::In result) {
  const tensor::Out output = call.reduction.output.bytes();
  if (output.size() > most_to_cache)
    return tensor::copy_past_cache(output.subspan(piece.in_buffer, piece.bytes), result);
  tensor::copy(result, output.subspan(piece.in_buffer).begin());
}

void SharedMemory::publish(const Call& call, std::uint64_t slice) {
  const tensor::Out slot = segment_.value().slot(own_, slice);
  segment_.value().counters(own_).calls.at(slice % SharedSegment::depth) = signature_of(call);
  for (std::size_t member = 0; member < group_.size(); ++member) {
    if (call.shuffle) {
      if (member != own_)
        std::ranges::copy(part_of(call.shuffle->outgoing()[member], call, slice),
                          slot.subspan(member * parcel_piece_bytes()).begin());
      continue;
    }
    const auto [in_slot, in_buffer, bytes] = piece_of(call, slice, member);
    if (!call.source && member != own_) call.reduction.begin(slot.subspan(in_slot, bytes), in_buffer);
    if (call.source == own_ && member == own_)
      std::ranges::copy(call.reduction.output.bytes().subspan(in_buffer, bytes), slot.begin());
  }
}

void SharedMemory::combine(const Call& call, std::uint64_t slice) {
  const SharedSegment& segment = segment_.value();
  for (std::size_t member = 0; member < group_.size(); ++member) {
    if (segment.counters(member).calls.at(slice % SharedSegment::depth) != signature_of(call))
      return fail(group_[member], "it called a different collective operation");
  }
  if (call.shuffle) {
    for (std::size_t member = 0; member < group_.size(); ++member) {
      const tensor::Out part = part_of(call.shuffle->incoming()[member], call, slice);
      if (member != own_)
        std::ranges::copy(segment.slot(member, slice).subspan(own_ * parcel_piece_bytes(), part.size()),
                          part.begin());
    }
    return;
  }
  const Piece piece = piece_of(call, slice, own_);
  if (call.source) {
    if (call.source != own_) deliver(call, piece, term_of(*call.source, slice, piece));
    return;
  }
  const tensor::Out result = term_of(own_ + 1, slice, piece);
  group_.size() == 1 ? call.reduction.begin(result, piece.in_buffer)
                     : call.reduction.add_own(result, result, piece.in_buffer);
  for (std::size_t hops = 2; hops < group_.size(); ++hops)
    call.reduction.add(result, term_of(own_ + hops, slice, piece));
  if (call.collects) deliver(call, piece, result);
}

void SharedMemory::collect(const Call& call, std::uint64_t slice) {
  for (std::size_t member = 0; call.collects && member < group_.size(); ++member) {
    const Piece piece = piece_of(call, slice, member);
    if (member != own_) deliver(call, piece, term_of(member + 1, slice, piece));
  }
}

}  // namespace fedring::channels
