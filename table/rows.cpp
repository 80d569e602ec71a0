#include "table/rows.hpp"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cassert>
#include <numeric>
#include <utility>

#include "diagnostics/error.hpp"
#include "tensor/copy.hpp"

namespace fedring::table {
namespace {

using tensor::Buffer;

/// Each table's header is followed by its keys, and then by the words of its rows.
struct RowsHeader {
  std::uint64_t count;
  std::uint32_t width;
  std::uint32_t whole;
};

class Reader {
 public:
  explicit Reader(std::span<const Buffer> pieces) : pieces_(pieces) {
    for (const Buffer& piece : pieces) left_ += piece.size();
  }

  [[nodiscard]] std::uint64_t left() const { return left_; }

  template <class T>
  void read(std::span<T> items) {
    std::span<std::byte> out = std::as_writable_bytes(items);
    if (out.size() > left_) throw ProtocolError("its rows are cut short");
    left_ -= out.size();
    while (!out.empty()) {
      if (unread_.empty()) unread_ = std::exchange(pieces_, pieces_.subspan(1)).front().bytes();
      const std::size_t bytes = std::min(out.size(), unread_.size());
      tensor::copy(unread_.first(bytes), out.begin());
      unread_ = unread_.subspan(bytes);
      out = out.subspan(bytes);
    }
  }

 private:
  std::span<const Buffer> pieces_;
  std::span<const std::byte> unread_;
  std::uint64_t left_ = 0;
};

Rows collate_table(const Rows& request, std::vector<Bundle>& answers, std::size_t table,
                   const Owners& owners) {
  Rows all{.width = answers.front()[table].width};
  if (request.whole) {
    all.whole = std::ranges::all_of(answers, [&](const Bundle& answer) { return answer[table].whole; });
    for (std::size_t owner = 0; all.whole && owner < answers.size(); ++owner) all.add(answers[owner][table]);
    return all;
  }
  if (answers.size() == 1 && answers.front()[table].keys == request.keys)
    return std::move(answers.front()[table]);
  all.reserve(request.size());
  std::vector<std::size_t> taken(answers.size());
  for (const Key key : request.keys) {
    const std::size_t owner = owners[partition_of(key)];
    const Rows& rows = answers[owner][table];
    if (taken[owner] == rows.size() || rows.keys[taken[owner]] != key)
      throw ProtocolError("its rows are not those that were asked for");
    all.add(key, rows[taken[owner]++].data());
  }
  return all;
}

}  // namespace

Partitions partitions_of(std::size_t part, std::size_t parts) {
  assert(part < parts);
  Partitions partitions;
  for (std::size_t each = part; each < partitions.size(); each += parts) partitions.set(each);
  return partitions;
}

Partitions first_delivery(const Partitions& wanted, std::uint64_t bytes_each) {
  Partitions first;
  for (std::size_t partition = 0, bytes = 0; partition < wanted.size() && bytes < delivery_bytes;
       ++partition) {
    first[partition] = wanted[partition];
    bytes += wanted[partition] ? bytes_each : 0;
  }
  return first;
}

void Rows::reserve(std::size_t rows) {
  keys.reserve(rows);
  words.reserve(rows * width);
}

void Rows::add(const Rows& more) {
  keys.insert(keys.end(), more.keys.begin(), more.keys.end());
  words.insert(words.end(), more.words.begin(), more.words.end());
}

std::uint64_t count_rows(const Bundle& bundle) {
  std::uint64_t count = 0;
  for (const Rows& rows : bundle) count += rows.size();
  return count;
}

Bundle emptied(const Bundle& bundle) {
  Bundle empty;
  for (const Rows& rows : bundle) empty.push_back({rows.width, rows.whole});
  return empty;
}

Unique unique(std::span<const Key> keys) {
  Unique found;
  found.keys.reserve(keys.size());
  found.places.reserve(keys.size());
  boost::unordered_flat_map<Key, std::uint32_t> places(keys.size());
  for (const Key key : keys) {
    const auto [place, is_new] = places.try_emplace(key, static_cast<std::uint32_t>(found.keys.size()));
    if (is_new) found.keys.push_back(key);
    found.places.push_back(place->second);
  }
  return found;
}

Unique unique(std::span<const Bundle> bundles, std::size_t table) {
  std::vector<Key> keys;
  for (const Bundle& bundle : bundles)
    keys.insert(keys.end(), bundle[table].keys.begin(), bundle[table].keys.end());
  return unique(keys);
}

Owners shards_as_owners(std::size_t shards) {
  assert(shards > 0);
  Owners owners(job::partition_count);
  for (std::size_t partition = 0; partition < owners.size(); ++partition)
    owners[partition] = partition % shards;
  return owners;
}

std::vector<Bundle> split_by_owner(Bundle bundle, const Owners& owners, std::size_t count) {
  std::vector<Bundle> by_owner(count, emptied(bundle));
  if (count == 1) {
    by_owner.front() = std::move(bundle);
    return by_owner;
  }
  for (std::size_t table = 0; table < bundle.size(); ++table) {
    const Rows& rows = bundle[table];
    std::vector<std::size_t> sizes(count);
    for (const Key key : rows.keys) ++sizes[owners[partition_of(key)]];
    for (std::size_t owner = 0; owner < count; ++owner) by_owner[owner][table].reserve(sizes[owner]);
    for (std::size_t i = 0; i < rows.size(); ++i)
      by_owner[owners[partition_of(rows.keys[i])]][table].add(rows.keys[i],
                                                              rows.words.data() + i * rows.width);
  }
  return by_owner;
}

Bundle collate(const Bundle& request, std::vector<Bundle> answers, const Owners& owners) {
  Bundle all;
  for (std::size_t table = 0; table < request.size(); ++table)
    all.push_back(collate_table(request[table], answers, table, owners));
  return all;
}

Bundle concatenate(std::vector<Bundle> bundles) {
  assert(!bundles.empty());
  Bundle all = emptied(bundles.front());
  for (std::size_t table = 0; table < all.size(); ++table) {
    std::size_t total = 0;
    for (const Bundle& bundle : bundles) total += bundle[table].size();
    for (Bundle& bundle : bundles) {
      Rows part = std::move(bundle[table]);
      if (part.size() == total) {
        all[table].keys = std::move(part.keys);
        all[table].words = std::move(part.words);
      } else if (part.size() > 0) {
        all[table].reserve(total);
        all[table].add(part);
      }
    }
  }
  return all;
}

Buffer encode(const Bundle& bundle) {
  if (std::ranges::all_of(bundle, [](const Rows& rows) { return rows.keys.empty() && !rows.whole; }))
    return {};
  std::size_t bytes = 0;
  for (const Rows& rows : bundle)
    bytes += sizeof(RowsHeader) + std::span(rows.keys).size_bytes() + std::span(rows.words).size_bytes();
  Buffer text = Buffer::unpooled(bytes);
  auto out = text.bytes().begin();
  for (const Rows& rows : bundle) {
    const RowsHeader header{rows.size(), static_cast<std::uint32_t>(rows.width), rows.whole ? 1U : 0U};
    out = tensor::copy(std::as_bytes(std::span(&header, 1)), out);
    out = tensor::copy(std::as_bytes(std::span(rows.keys)), out);
    out = tensor::copy(std::as_bytes(std::span(rows.words)), out);
  }
  return text;
}

std::vector<Buffer> encode_for_shards(const Bundle& bundle, std::size_t shards) {
  if (shards == 1) return {encode(bundle)};
  std::vector<Buffer> parts;
  for (Bundle& part : split_by_owner(bundle, shards_as_owners(shards), shards))
    parts.push_back(encode(std::exchange(part, {})));
  return parts;
}

Bundle decode(std::span<const Buffer> pieces, Bundle blank) {
  Reader reader(pieces);
  if (reader.left() == 0) return blank;
  for (Rows& rows : blank) {
    RowsHeader header{};
    reader.read(std::span(&header, 1));
    if (header.width != rows.width) throw ProtocolError("its rows are not those of these tables");
    if (header.count > reader.left() / (sizeof(Key) + rows.width * sizeof(float)))
      throw ProtocolError("its rows are cut short");
    rows.whole = header.whole != 0;
    rows.keys.resize(header.count);
    rows.words.resize(header.count * rows.width);
    reader.read(std::span(rows.keys));
    reader.read(std::span(rows.words));
  }
  if (reader.left() > 0) throw ProtocolError("it has rows for more tables than there are");
  return blank;
}

}  // namespace fedring::table
