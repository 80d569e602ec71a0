#include "tensor/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>

namespace fedring::tensor {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20U;
constexpr std::size_t most_idle_misfits = 4;

struct Block {
  std::unique_ptr<void, decltype(&std::free)> memory;
  std::size_t size;
};

Block allocate(std::size_t size) {
  const std::size_t alignment = size >= huge_page ? huge_page : cache_line;
  void* memory = nullptr;
  if (::posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
  if (alignment == huge_page) ::madvise(memory, size, MADV_HUGEPAGE);  // Only advice, so it may fail.
  return {{memory, &std::free}, size};
}

}  // namespace

class Pool::Shelf {
 public:
  /// A list of one block. The block goes back by splicing, which cannot fail inside a destructor.
  std::list<Block> take(std::size_t size) {
    std::list<Block> taken;
    const std::scoped_lock lock(mutex_);
    if (const auto fit = std::ranges::find(idle_, size, &Block::size); fit != idle_.end()) {
      taken.splice(taken.end(), idle_, fit);
    } else {
      while (idle_.size() > most_idle_misfits) idle_.pop_back();
      taken.push_back(allocate(size));
    }
    return taken;
  }

  void put_back(std::list<Block>& taken) {
    const std::scoped_lock lock(mutex_);
    idle_.splice(idle_.begin(), taken);
  }

 private:
  std::mutex mutex_;
  std::list<Block> idle_;  // The most recently used first.
};

Buffer Buffer::unpooled(std::size_t size) {
  return {std::shared_ptr<std::byte>(static_cast<std::byte*>(allocate(size).memory.release()), &std::free),
          size};
}

Buffer Buffer::copy_of(std::string_view text) {
  Buffer copy = unpooled(text.size());
  std::ranges::copy(std::as_bytes(std::span(text)), copy.bytes().begin());
  return copy;
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  assert(offset <= size_);
  return {std::shared_ptr<std::byte>(data_, data_.get() + offset), std::min(size, size_ - offset)};
}

Pool::Pool() : shelf_(std::make_shared<Shelf>()) {}

Buffer Pool::take(std::size_t size) {
  if (size == 0) return {};
  std::list<Block> taken = shelf_->take(size);
  auto* data = static_cast<std::byte*>(taken.front().memory.get());
  auto put_back = [shelf = shelf_, block = std::move(taken)](std::byte*) mutable { shelf->put_back(block); };
  return {std::shared_ptr<std::byte>(data, std::move(put_back)), size};
}

}  // namespace fedring::tensor
