#include "table/key_index.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace fedring::table {
namespace {

constexpr std::size_t least_entries = 8;
constexpr std::size_t most_sixteenths_taken = 13;

}  // namespace

void KeyIndex::add(Key key, Place place) {
  assert(find(key) == nowhere && place != nowhere);
  if (16 * (size_ + 1) > most_sixteenths_taken * entries_.size()) {
    const std::vector<Entry> before =
        std::exchange(entries_, std::vector<Entry>(std::max(least_entries, 2 * entries_.size())));
    for (const Entry& entry : before) {
      if (entry.place != nowhere) entries_[search(entry.key())] = entry;
    }
  }
  entries_[search(key)] = {std::bit_cast<decltype(Entry::halves)>(key), place};
  ++size_;
}

// A search ends at a vacant entry, so the gap is filled by any later entry whose search would pass the gap.
KeyIndex::Place KeyIndex::erase(Key key) {
  const Place place = find(key);
  if (place == nowhere) return nowhere;
  std::size_t gap = search(key);
  for (std::size_t at = wrapped(gap + 1); entries_[at].place != nowhere; at = wrapped(at + 1)) {
    if (wrapped(at - home_of(entries_[at].key())) < wrapped(at - gap)) continue;
    entries_[gap] = entries_[at];
    gap = at;
  }
  entries_[gap] = {};
  --size_;
  return place;
}

}  // namespace fedring::table
