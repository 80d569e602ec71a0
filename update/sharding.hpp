// Which rank of a sharded site holds which bytes of a layout. Any thread may read a Sharding.
//
// A rank holds one range of each tensor, which may be empty or the whole tensor. The rank's *local* buffer
// has its ranges end to end, in the layout's order. So whatever a rank holds of a range of the layout is one
// range of its local buffer.
//
// Ranks that hold the same range are replicas, and the lowest of them is that range's *owner*.
#pragma once

#include <span>

#include "tensor/layout.hpp"

namespace fedring::update {

class Sharding {
 public:
  /// Bytes within one tensor.
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;

    auto operator<=>(const Range&) const = default;
  };
  struct Piece {
    std::uint64_t offset = 0;  ///< In the layout.
    std::uint64_t local = 0;   ///< In the rank's buffer.
    std::uint64_t bytes = 0;
  };
  enum class Role : std::uint8_t { holder, owner };

  /// `held` is by rank, and then by entry. `whole` must outlive this object. Throws InputError unless the
  /// owners' ranges make up each tensor exactly.
  Sharding(const tensor::Layout& whole, const std::vector<std::vector<Range>>& held);

  [[nodiscard]] std::size_t ranks() const { return shares_.size(); }
  /// What the rank holds, or owns, of these bytes of the layout. The pieces are in order, and none is empty.
  [[nodiscard]] std::vector<Piece> pieces_of(std::size_t rank, Role role, std::uint64_t offset,
                                             std::uint64_t bytes) const;

  [[nodiscard]] std::size_t owner_of(std::size_t rank, std::size_t entry) const {
    return shares_[rank][entry].owner;
  }
  /// Where the rank's range of the tensor begins in the layout.
  [[nodiscard]] std::uint64_t offset_of(std::size_t rank, std::size_t entry) const {
    return shares_[rank][entry].piece.offset;
  }

 private:
  struct Share {
    Piece piece;
    std::size_t owner = 0;
  };

  const tensor::Layout& whole_;
  std::vector<std::vector<Share>> shares_;  // By rank, and then by entry.
};

}  // namespace fedring::update
