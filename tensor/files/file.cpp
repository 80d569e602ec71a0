#include "tensor/files/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::tensor {
namespace {

int open_file(const std::filesystem::path& path, File::Mode mode) {
  if (mode == File::Mode::scratch) {
    std::string name = path / ".scratch-XXXXXX";
    const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor >= 0) ::unlink(name.c_str());
    return descriptor;
  }
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  if (mode == File::Mode::read) return ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (mode == File::Mode::direct) return ::open(path.c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC);
  if (mode == File::Mode::append) return ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | (mode == File::Mode::replace ? O_TRUNC : 0),
                0666);
}

}  // namespace

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError(fmt::format("{}: cannot write there: {}", folder.string(), error.message()));
}

Pool pool_of_files(const std::filesystem::path& folder) {
  return {[folder](std::size_t size) { return File(folder, File::Mode::scratch).map_to_write(size); },
          Place::host};
}

File::File(std::filesystem::path path, Mode mode)
    : path_(std::move(path)), descriptor_(open_file(path_, mode)) {
  if (descriptor_ < 0) fail("open");
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::uint64_t File::size() const {
  struct stat facts{};
  if (::fstat(descriptor_, &facts) != 0) fail("read");
  return facts.st_size;
}

void File::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("read");
    if (count == 0) throw RunError(fmt::format("{}: ends early, at byte {}", path_.string(), offset));
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string File::read_text(std::uint64_t offset, std::size_t size) const {
  std::string text(size, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string File::read_some(std::uint64_t offset, std::size_t most) const {
  std::string text(most, '\0');
  const ssize_t count = ::pread(descriptor_, text.data(), most, static_cast<off_t>(offset));
  if (count < 0 && errno != EINTR) fail("read");
  text.resize(std::max<ssize_t>(count, 0));
  return text;
}

Buffer File::map(std::uint64_t offset, std::size_t size) const {
  const std::size_t end = offset + size;
  void* memory = ::mmap(nullptr, end, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (memory == MAP_FAILED) fail("map");
  const auto unmap = [end](std::byte* first) { ::munmap(first, end); };
  return Buffer({static_cast<std::byte*>(memory), unmap}, end).slice(offset, size);
}

std::shared_ptr<std::byte> File::map_to_write(std::size_t size) const {
  errno = ::posix_fallocate(descriptor_, 0, static_cast<off_t>(size));
  if (errno != 0) fail("write");
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (memory == MAP_FAILED) fail("map");
  return {static_cast<std::byte*>(memory), [size](std::byte* first) { ::munmap(first, size); }};
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write");
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::truncate(std::uint64_t size) const {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail("write");
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) fail("write");
}

bool File::is_at_its_path() const {
  struct stat own{};
  struct stat named{};
  if (::fstat(descriptor_, &own) != 0) fail("read");
  return ::stat(path_.c_str(), &named) == 0 && named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

bool File::try_lock() const {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail("lock");
  return false;
}

void File::fail(const char* action) const {
  const std::string cause = system_cause();
  throw RunError(fmt::format("{}: cannot {} it: {}", path_.string(), action, cause));
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path draft = std::filesystem::path(path).replace_extension(".draft");
  const File file(draft, File::Mode::replace);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
  rename(draft, path);
  File(path.parent_path(), File::Mode::read).sync();
}

}  // namespace fedring::tensor
