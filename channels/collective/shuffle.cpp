#include "channels/collective/shuffle.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "diagnostics/error.hpp"

namespace fedring::channels {

using tensor::Buffer;

std::string Shuffle::size_list(std::span<const Buffer> outgoing) {
  std::vector<std::uint64_t> sizes(outgoing.size());
  std::ranges::transform(outgoing, sizes.begin(), &Buffer::size);
  return {reinterpret_cast<const char*>(sizes.data()), std::span(sizes).size_bytes()};
}

Shuffle::Shuffle(std::size_t rank, std::vector<Buffer> outgoing, std::span<const std::string> size_lists)
    : sizes_(outgoing.size() * outgoing.size()), outgoing_(std::move(outgoing)) {
  assert(rank < members() && size_lists.size() == members());
  std::uint64_t due = 0;
  for (std::size_t from = 0; from < members(); ++from) {
    const std::span sizes = std::span(sizes_).subspan(from * members(), members());
    if (size_lists[from].size() != sizes.size_bytes())
      throw ProtocolError("it called a different collective operation");
    std::memcpy(sizes.data(), size_lists[from].data(), sizes.size_bytes());
    sizes[from] = 0;
    if (std::ranges::max(sizes) > largest_parcel) throw ProtocolError("a parcel is too large");
    if (due += sizes[rank]; due > tensor::machine_memory())
      throw ProtocolError("the parcels would not fit in memory");
    incoming_.push_back(from == rank ? outgoing_[rank] : Buffer::unpooled(sizes[rank]));
  }
}

std::uint64_t Shuffle::largest() const { return std::ranges::max(sizes_); }

}  // namespace fedring::channels
