// A *fragment* is some of a model's numbers: ranges of a layout that are read or written together. A
// fragment's own buffer has those ranges end to end, so the buffer of the whole layout is the layout's.
#pragma once

#include <span>

#include "tensor/layout.hpp"

namespace fedring::update {

class Fragment {
 public:
  /// Numbers that are all in one tensor and in one window of the fragment's buffer.
  struct Piece {
    std::size_t entry = 0;     ///< The tensor's index in the layout.
    std::uint64_t within = 0;  ///< The piece's offset in its tensor.
    std::uint64_t at = 0;      ///< The piece's offset in the fragment's buffer.
    std::uint64_t bytes = 0;
  };
  using Window = std::span<const Piece>;

  // `layout` must outlive the fragment.

  static Fragment whole(const tensor::Layout& layout) { return range(layout, 0, layout.bytes()); }
  static Fragment range(const tensor::Layout& layout, std::uint64_t offset, std::uint64_t bytes);
  static Fragment of_tensor(const tensor::Layout& layout, std::size_t entry);
  static Fragment of_kind(const tensor::Layout& layout, Kind kind);

  [[nodiscard]] const tensor::Layout::Entry& entry_of(const Piece& piece) const {
    return layout_->entries()[piece.entry];
  }
  /// In order. No piece is empty.
  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  /// The pieces, grouped by the window that they are in.
  [[nodiscard]] std::vector<Window> windows() const;
  [[nodiscard]] std::uint64_t bytes() const {
    return pieces_.empty() ? 0 : pieces_.back().at + pieces_.back().bytes;
  }

 private:
  explicit Fragment(const tensor::Layout& layout) : layout_(&layout) {}

  void add(std::uint64_t offset, std::uint64_t size);

  const tensor::Layout* layout_;
  std::vector<Piece> pieces_;
};

}  // namespace fedring::update
