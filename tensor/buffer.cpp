#include "tensor/buffer.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <fstream>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/copy.hpp"

namespace fedring::tensor {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20U;
/// A request that no idle block fits frees all idle blocks but this many.
constexpr std::size_t most_idle_blocks = 4;

struct Block {
  std::shared_ptr<std::byte> memory;
  std::size_t size;
};

[[noreturn]] void refuse_size(std::size_t size) {
  throw RunError(fmt::format("the host cannot allocate {}: out of memory", byte_size(size)));
}

std::uint64_t find_machine_memory() {
  const auto physical = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  std::uint64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(physical, limit) : physical;
}

std::shared_ptr<std::byte> allocate(std::size_t size) {
  void* memory = nullptr;
  if (size < huge_page) {
    if (::posix_memalign(&memory, cache_line, size) != 0) refuse_size(size);
    return {static_cast<std::byte*>(memory), &std::free};
  }
  if (size > SIZE_MAX - huge_page) refuse_size(size);
  std::size_t room = size + huge_page;
  memory = ::mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) refuse_size(size);
  const auto unmap = [memory, room](std::byte*) { ::munmap(memory, room); };
  // Data loaders fork in every round, and each page would then be copied at its next write. The advice may
  // fail.
  ::madvise(memory, room, MADV_DONTFORK);
  auto* aligned = static_cast<std::byte*>(std::align(huge_page, size, memory, room));
  ::madvise(aligned, size, MADV_HUGEPAGE);
  return {aligned, unmap};
}

}  // namespace

class Pool::FreeList {
 public:
  FreeList(Allocate allocate, Place place, std::optional<std::size_t> most_kept)
      : allocate_(std::move(allocate)), place_(place), most_kept_(most_kept) {}

  [[nodiscard]] Place place() const { return place_; }

  /// Returns a list of one block. The block goes back by splicing, which cannot fail inside a destructor.
  std::list<Block> take(std::size_t size) {
    std::list<Block> taken;
    std::unique_lock lock(mutex_);
    if (const auto fit = std::ranges::find(idle_, size, &Block::size); fit != idle_.end()) {
      taken.splice(taken.end(), idle_, fit);
      ++in_use_;
      return taken;
    }
    while (most_kept_ && idle_.size() > most_idle_blocks) idle_.pop_back();
    lock.unlock();  // Allocating on a GPU can take long.
    taken.push_back({allocate_(size), size});
    lock.lock();
    ++in_use_;
    return taken;
  }

  void put_back(std::list<Block>& taken) {
    const std::scoped_lock lock(mutex_);
    if (in_use_-- + idle_.size() <= most_kept_.value_or(SIZE_MAX)) idle_.splice(idle_.begin(), taken);
  }

 private:
  Allocate allocate_;
  Place place_;
  std::optional<std::size_t> most_kept_;  // Empty if no block is ever freed.
  std::mutex mutex_;
  std::size_t in_use_ = 0;
  std::list<Block> idle_;  // The most recently used first.
};

Buffer Buffer::unpooled(std::size_t size) { return {allocate(size), size}; }

Buffer Buffer::copy_of(std::string_view text) {
  Buffer copy = unpooled(text.size());
  tensor::copy(std::as_bytes(std::span(text)), copy.bytes().begin());
  return copy;
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  assert(offset <= size_);
  return {std::shared_ptr<std::byte>(data_, data_.get() + offset), std::min(size, size_ - offset), place_};
}

std::uint64_t machine_memory() {
  static const std::uint64_t bytes = find_machine_memory();
  return bytes;
}

Buffer Allowance::charge(Buffer buffer) const {
  *used_ += buffer.size();
  const auto refund = [used = used_, buffer](std::byte*) { *used -= buffer.size(); };
  buffer.data_ = {buffer.data_.get(), refund};
  return buffer;
}

Pool::Pool(std::size_t most_kept)
    : free_list_(std::make_shared<FreeList>(allocate, Place::host, most_kept)) {}

Pool::Pool(Allocate allocate, Place place)
    : free_list_(std::make_shared<FreeList>(std::move(allocate), place, std::nullopt)) {}

Buffer Pool::take(std::size_t size) {
  if (size == 0) return {};
  std::list<Block> taken = free_list_->take(size);
  std::byte* data = taken.front().memory.get();
  auto put_back = [free_list = free_list_, block = std::move(taken)](std::byte*) mutable {
    free_list->put_back(block);
  };
  return {std::shared_ptr<std::byte>(data, std::move(put_back)), size, free_list_->place()};
}

void Pool::reserve(std::size_t size, std::size_t count) {
  std::vector<Buffer> held(count);
  for (Buffer& buffer : held) buffer = take(size);
}

}  // namespace fedring::tensor
