// One member's part in an all-to-all, in which every member sends every other a *parcel*: a host buffer of
// any size. The members first exchange *size lists*, with the size of each of their parcels, so that all know
// every size. Any thread may use a Shuffle.
#pragma once

#include <string>
#include <vector>

#include "tensor/buffer.hpp"

namespace fedring::channels {

class Shuffle {
 public:
  static constexpr std::uint64_t largest_parcel = std::uint64_t{1} << 40U;

  /// `outgoing` is by rank.
  static std::string size_list(std::span<const tensor::Buffer> outgoing);

  /// Allocates the incoming parcels. `size_lists` is by rank. Throws ProtocolError if one is malformed.
  Shuffle(std::size_t rank, std::vector<tensor::Buffer> outgoing, std::span<const std::string> size_lists);

  [[nodiscard]] std::size_t members() const { return outgoing_.size(); }
  /// The size of a parcel. It is 0 from a member to itself, as that parcel does not travel.
  [[nodiscard]] std::uint64_t bytes(std::size_t from, std::size_t to) const {
    return sizes_[from * members() + to];
  }
  /// The size of the largest parcel that travels, between any two members.
  [[nodiscard]] std::uint64_t largest() const;

  [[nodiscard]] const std::vector<tensor::Buffer>& outgoing() const { return outgoing_; }
  /// By rank, once the operation is over. A member's parcel to itself is not copied.
  [[nodiscard]] const std::vector<tensor::Buffer>& incoming() const { return incoming_; }

 private:
  std::vector<std::uint64_t> sizes_;
  std::vector<tensor::Buffer> outgoing_;
  std::vector<tensor::Buffer> incoming_;
};

}  // namespace fedring::channels
