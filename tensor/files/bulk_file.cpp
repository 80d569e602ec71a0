#include "tensor/files/bulk_file.hpp"

#include <algorithm>

#include "diagnostics/error.hpp"
#include "tensor/kernels.hpp"

namespace fedring::tensor {
namespace {

/// No system's page is larger, so no page is written both through the cache and past it.
constexpr std::uint64_t page_bytes = std::uint64_t{64} << 10U;
constexpr std::uint64_t held_bytes = std::uint64_t{8} << 20U;
/// A direct write waits for the disk, so shorter ones are better left to the cache, which gathers them.
constexpr std::uint64_t shortest_direct = std::uint64_t{1} << 20U;

std::uint64_t page_of(std::uint64_t offset) { return offset - offset % page_bytes; }

}  // namespace

BulkFile::BulkFile(const std::filesystem::path& path, Pool& pool)
    : path_(path), file_(path, File::Mode::update), window_(pool.take(held_bytes)) {}

void BulkFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  if (offset != end_) {
    flush();
    begin_ = end_ = offset;
  }
  while (!bytes.empty()) {
    const std::uint64_t room = page_of(begin_) + held_bytes - end_;
    const auto piece = bytes.first(std::min<std::uint64_t>(room, bytes.size()));
    copy_past_cache(held(end_, end_ + piece.size()), piece);
    end_ += piece.size();
    bytes = bytes.subspan(piece.size());
    if (piece.size() == room) flush();
  }
}

void BulkFile::sync() {
  flush();
  file_.sync();
}

std::span<std::byte> BulkFile::held(std::uint64_t from, std::uint64_t to) const {
  return window_.bytes().subspan(from - page_of(begin_), to - from);
}

void BulkFile::flush() {
  const std::uint64_t first = page_of(begin_ + page_bytes - 1);
  const std::uint64_t last = page_of(end_);
  if (last >= first + shortest_direct && write_directly(first, last)) {
    file_.write(begin_, held(begin_, first));
    file_.write(last, held(last, end_));
  } else {
    file_.write(begin_, held(begin_, end_));
  }
  begin_ = end_;
}

// Not every file system allows direct writes. If the fault is a real one, the plain write meets it too.
bool BulkFile::write_directly(std::uint64_t from, std::uint64_t to) const {
  try {
    File(path_, File::Mode::direct).write(from, held(from, to));
    return true;
  } catch (const RunError&) {
    return false;
  }
}

}  // namespace fedring::tensor
