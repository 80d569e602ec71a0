#include "update/streaming.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace fedring::update {
namespace {

/// A tensor is cut only at multiples of this, which no number straddles.
constexpr std::uint64_t cut_bytes = 8;

/// Empty if the name has no number.
std::string block_of(const std::string& name) {
  constexpr const char* digits = "0123456789";
  const std::size_t number = name.find_first_of(digits);
  return number == std::string::npos ? "" : name.substr(0, name.find_first_not_of(digits, number));
}

struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const {
    return ::strverscmp(a.c_str(), b.c_str()) < 0;
  }
};

class Dealer {
 public:
  Dealer(const tensor::Layout& layout, std::uint64_t fragments)
      : entries_(layout.entries()),
        dealt_(entries_.size()),
        room_(fragments, (layout.bytes() + fragments - 1) / fragments) {}

  /// Gives the fragment as much of the tensor's rest as it has room for. A tensor of integers stays whole,
  /// since all of it must come from one site.
  void deal(std::size_t entry, std::size_t fragment) {
    const auto& [spec, offset, size] = entries_[entry];
    const std::uint64_t rest = size - dealt_[entry];
    std::uint64_t& room = room_[fragment];
    if (rest == 0 || room == 0) return;
    const std::uint64_t bytes =
        tensor::is_float(spec.dtype) ? std::min(rest, (room + cut_bytes - 1) / cut_bytes * cut_bytes) : rest;
    ranges_.push_back({offset + dealt_[entry], bytes, fragment + 1});
    dealt_[entry] += bytes;
    room -= std::min(bytes, room);
  }

  /// The fragments have room for at least all that is left.
  FragmentRanges fill_up() {
    std::size_t fragment = 0;
    for (std::size_t entry = 0; entry < entries_.size(); ++entry) {
      for (deal(entry, fragment); dealt_[entry] < entries_[entry].bytes;) deal(entry, ++fragment);
    }
    std::ranges::sort(ranges_, {}, &FragmentRange::offset);
    FragmentRanges joined;
    for (const FragmentRange& range : ranges_) append(joined, range);
    return joined;
  }

 private:
  const std::vector<tensor::Layout::Entry>& entries_;
  std::vector<std::uint64_t> dealt_;  // By entry.
  std::vector<std::uint64_t> room_;   // By fragment.
  FragmentRanges ranges_;
};

}  // namespace

FragmentRanges cut_into_fragments(const tensor::Layout& layout, std::uint64_t fragments) {
  if (layout.bytes() == 0) return {};
  if (fragments == 0) return {{0, layout.bytes()}};
  std::map<std::string, std::vector<std::size_t>, NaturalOrder> blocks;
  for (std::size_t entry = 0; entry < layout.entries().size(); ++entry)
    blocks[block_of(layout.entries()[entry].spec.name)].push_back(entry);
  blocks.erase("");
  Dealer dealer(layout, fragments);
  for (std::size_t turn = 0; const auto& [name, entries] : blocks) {
    for (const std::size_t entry : entries) dealer.deal(entry, turn % fragments);
    ++turn;
  }
  return dealer.fill_up();
}

FragmentRanges parts_in(const FragmentRanges& ranges, std::uint64_t offset, std::uint64_t bytes) {
  FragmentRanges parts;
  for (auto range = std::ranges::upper_bound(ranges, offset, {}, &FragmentRange::end);
       range != ranges.end() && range->offset < offset + bytes; ++range) {
    const std::uint64_t first = std::max(range->offset, offset);
    parts.push_back({first, std::min(range->end(), offset + bytes) - first, range->fragment});
  }
  return parts;
}

void append(FragmentRanges& ranges, const FragmentRange& range) {
  if (!ranges.empty() && ranges.back().fragment == range.fragment && ranges.back().end() == range.offset) {
    ranges.back().bytes += range.bytes;
  } else {
    ranges.push_back(range);
  }
}

}  // namespace fedring::update
