// Shared, pooled memory for tensors. Touching fresh pages is several times slower than copying into used
// ones, so buffers are recycled. Any thread may take, copy and drop buffers. A forked child must not. An
// allocation that fails throws a RunError with its size.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace fedring::tensor {

/// Only an Engine may touch what is on a device.
enum class Place : std::uint8_t { host, device };

/// Tensors pass between the host and a device, or between two types, in *windows* of this size. So neither
/// side needs room for a whole model.
inline constexpr std::uint64_t window_bytes = std::uint64_t{4} << 20U;

/// A handle on bytes that live as long as any copy or slice of the handle. One party fills a buffer and then
/// shares it; nobody writes to it afterwards. That is what lets a transfer be cancelled and tried again
/// safely.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte> data, std::size_t size, Place place = Place::host)
      : data_(std::move(data)), size_(size), place_(place) {}
  /// Allocates outside any pool, for small buffers of many sizes.
  static Buffer unpooled(std::size_t size);
  static Buffer copy_of(std::string_view text);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] bool on_device() const { return place_ == Place::device; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data_.get(), size_}; }
  [[nodiscard]] std::span<float> floats() const {
    return {reinterpret_cast<float*>(data_.get()), size_ / sizeof(float)};
  }

  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }

  /// At most `size` bytes from `offset` on.
  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t size) const;

 private:
  friend class Allowance;

  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
  Place place_ = Place::host;
};

/// How many bytes of memory this machine has, or its container may use.
std::uint64_t machine_memory();

/// A limit on the bytes in some buffers. Copies share the count.
class Allowance {
 public:
  explicit Allowance(std::uint64_t limit) : limit_(limit) {}

  [[nodiscard]] bool has_room_for(std::uint64_t bytes) const { return *used_ + bytes <= limit_; }
  /// Returns the same bytes, which count against the limit until the last copy or slice of the result is
  /// gone.
  [[nodiscard]] Buffer charge(Buffer buffer) const;

 private:
  std::uint64_t limit_;
  std::shared_ptr<std::atomic<std::uint64_t>> used_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

/// Hands out buffers and keeps the returned ones for the next request of the same size. It holds no more
/// than was once in use at the same time, plus a few buffers. Buffers may outlive their pool.
class Pool {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(std::size_t)>;

  /// A pool of host memory. While it has more than `most_kept` buffers, it frees each one that is returned.
  explicit Pool(std::size_t most_kept);
  Pool() : Pool(SIZE_MAX) {}
  /// A pool of GPU memory or pinned memory. It frees nothing while it lives, since freeing waits for the GPU.
  Pool(Allocate allocate, Place place);

  /// A buffer that holds whatever its last user left in it. It is aligned to 64 bytes, or to pages if it has
  /// 2 MiB or more.
  [[nodiscard]] Buffer take(std::size_t size);
  /// Allocates that many buffers now, for later requests.
  void reserve(std::size_t size, std::size_t count);

 private:
  class FreeList;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace fedring::tensor
