// The memory that members on one host share. The memory has no name, so it is freed when the last member
// ends, however that happens. Each member has a part, with counters that say what the others may use there.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "channels/collective/doorbell.hpp"

namespace fedring::channels {

class SharedSegment {
 public:
  /// A member can be this many slices ahead of the slowest. That many slices still fit in the cache.
  static constexpr std::size_t depth = 4;
  static constexpr std::size_t slice_bytes = std::size_t{256} << 10U;

  struct Counters {
    // How many of the view's slices this member has published, combined and collected.
    alignas(64) std::atomic<std::uint64_t> published;
    alignas(64) std::atomic<std::uint64_t> combined;
    alignas(64) std::atomic<std::uint64_t> collected;
    alignas(64) std::atomic<bool> asleep;
    /// The signature of the call that each slot belongs to. It reveals members that make different calls.
    std::array<std::uint64_t, depth> calls;
  };

  // Both throw RunError.
  static Descriptor create(std::size_t members);
  SharedSegment(const Descriptor& memory, std::size_t members);
  SharedSegment(SharedSegment&&) = delete;
  ~SharedSegment();

  [[nodiscard]] Counters& counters(std::size_t member) const {
    return *reinterpret_cast<Counters*>(&bytes_[member * part_bytes]);
  }
  [[nodiscard]] std::span<std::byte> slot(std::size_t member, std::uint64_t slice) const {
    return bytes_.subspan(member * part_bytes + page_bytes + slice % depth * slice_bytes, slice_bytes);
  }

 private:
  static constexpr std::size_t page_bytes = 4096;
  static constexpr std::size_t part_bytes = page_bytes + depth * slice_bytes;

  std::span<std::byte> bytes_;
};

}  // namespace fedring::channels
