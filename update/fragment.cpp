#include "update/fragment.hpp"

#include <algorithm>
#include <cassert>

#include "tensor/buffer.hpp"

namespace fedring::update {

using tensor::Layout;
using tensor::window_bytes;

Fragment Fragment::range(const Layout& layout, std::uint64_t offset, std::uint64_t bytes) {
  Fragment fragment(layout);
  fragment.add(offset, bytes);
  return fragment;
}

Fragment Fragment::of_tensor(const Layout& layout, std::size_t entry) {
  return range(layout, layout.entries()[entry].offset, layout.entries()[entry].bytes);
}

Fragment Fragment::of_kind(const Layout& layout, Kind kind) {
  Fragment fragment(layout);
  for (const tensor::Section& section : layout.sections()) {
    if (section.kind == kind) fragment.add(section.offset, section.bytes);
  }
  return fragment;
}

void Fragment::add(std::uint64_t offset, std::uint64_t size) {
  assert(offset + size <= layout_->bytes());
  const std::vector<Layout::Entry>& entries = layout_->entries();
  const auto end_of = [](const Layout::Entry& entry) { return entry.offset + entry.bytes; };
  for (const std::uint64_t end = offset + size; offset < end; offset += pieces_.back().bytes) {
    const auto entry = std::ranges::upper_bound(entries, offset, {}, end_of);
    const std::uint64_t at = bytes();
    pieces_.push_back({static_cast<std::size_t>(entry - entries.begin()), offset - entry->offset, at,
                       std::min({end - offset, end_of(*entry) - offset, window_bytes - at % window_bytes})});
  }
}

std::vector<Fragment::Window> Fragment::windows() const {
  std::vector<Window> all;
  for (const Piece& piece : pieces_) {
    if (piece.at % window_bytes == 0) all.emplace_back(&piece, 0);
    all.back() = {all.back().data(), all.back().size() + 1};
  }
  return all;
}

}  // namespace fedring::update
