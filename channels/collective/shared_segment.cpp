#include "channels/collective/shared_segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/error.hpp"

namespace fedring::channels {

// Taking all the pages now makes a lack of memory an error here, and not a SIGBUS later.
Descriptor SharedSegment::create(std::size_t members) {
  Descriptor memory(::memfd_create("fedring", MFD_CLOEXEC), "shared memory");
  if (TEMP_FAILURE_RETRY(::fallocate(memory.number(), 0, 0, static_cast<off_t>(members * part_bytes))) != 0)
    throw RunError("cannot get shared memory: " + system_cause());
  return memory;
}

SharedSegment::SharedSegment(const Descriptor& memory, std::size_t members) {
  const std::size_t size = members * part_bytes;
  if (::lseek(memory.number(), 0, SEEK_END) != static_cast<off_t>(size))
    throw RunError("the shared memory has the wrong size");
  void* first = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), 0);
  if (first == MAP_FAILED) throw RunError("cannot map shared memory: " + system_cause());
  ::madvise(first, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(first), size};
}

SharedSegment::~SharedSegment() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace fedring::channels
