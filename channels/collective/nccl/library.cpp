#include "channels/collective/nccl/library.hpp"

#include <fmt/core.h>

namespace fedring::channels::nccl {
namespace {

/// In an older NCCL, an abort could hang whenever another thread of the process used NCCL.
constexpr int oldest_version = NCCL_VERSION(2, 19, 1);

std::string version_text(int version) {
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

Library load_library() {
  const Library library;
  if (int version = 0; library.version(&version) != ncclSuccess || version < oldest_version) {
    throw InputError(fmt::format("its version is {}, and fedring needs {} or later", version_text(version),
                                 version_text(oldest_version)));
  }
  return library;
}

}  // namespace

const Library& Library::get() {
  static const Library loaded = load_library();
  return loaded;
}

}  // namespace fedring::channels::nccl
