#include "update/sharding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::update {
namespace {

using Owners = std::map<Sharding::Range, std::size_t>;

bool make_up(const Owners& owners, std::uint64_t bytes) {
  std::uint64_t covered = 0;
  for (const auto& [range, owner] : owners) {
    if (range.bytes > 0 && range.offset != covered) return false;
    covered += range.bytes;
  }
  return covered == bytes;
}

}  // namespace

Sharding::Sharding(const tensor::Layout& whole, const std::vector<std::vector<Range>>& held)
    : whole_(whole), shares_(held.size()) {
  std::vector<std::uint64_t> filled(held.size());
  for (std::size_t entry = 0; entry < whole.entries().size(); ++entry) {
    const auto& [spec, offset, bytes] = whole.entries()[entry];
    Owners owners;
    for (std::size_t rank = 0; rank < held.size(); ++rank) {
      const Range& range = held[rank].at(entry);
      shares_[rank].push_back(
          {{offset + range.offset, filled[rank], range.bytes}, owners.emplace(range, rank).first->second});
      filled[rank] += range.bytes;
    }
    if (!make_up(owners, bytes)) {
      throw InputError(
          fmt::format("the ranks' shards of tensor {} overlap or leave a gap", quote(spec.name)));
    }
  }
}

std::vector<Sharding::Piece> Sharding::pieces_of(std::size_t rank, Role role, std::uint64_t offset,
                                                 std::uint64_t bytes) const {
  const std::vector<tensor::Layout::Entry>& entries = whole_.entries();
  const auto end_of = [](const auto& part) { return part.offset + part.bytes; };
  std::vector<Piece> pieces;
  for (std::size_t entry = std::ranges::upper_bound(entries, offset, {}, end_of) - entries.begin();
       entry < entries.size() && entries[entry].offset < offset + bytes; ++entry) {
    const auto& [all, owner] = shares_[rank][entry];
    if (role == Role::owner && owner != rank) continue;
    const std::uint64_t from = std::max(all.offset, offset);
    const std::uint64_t to = std::min(end_of(all), offset + bytes);
    if (from < to) pieces.push_back({from, all.local + from - all.offset, to - from});
  }
  return pieces;
}

}  // namespace fedring::update
