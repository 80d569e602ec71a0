#include "table/table.hpp"

#include <random>

#include "diagnostics/error.hpp"
#include "table/archive.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

using namespace fedring;
using namespace fedring::table;

namespace {

using Counts = std::map<Key, float>;

Schema schema_with(job::TableSpec spec) {
  return {{{.name = "t", .shape = {1}, .kind = "table", .table = std::move(spec)}}, 1};
}

/// A table whose rows count how often their key has come.
Schema counting(std::uint64_t max_rows = 0) {
  return schema_with({.optimizer = "sgd", .settings = {{"lr", 1}}, .max_rows = max_rows});
}

void count(Table& table, const std::vector<Key>& keys, std::uint64_t clock = 1) {
  table.step(gradient_of(unique(keys), std::vector(keys.size(), -1.F), 1), clock);
}

Rows store_changes(Table& table) {
  Rows changes = table.changes();
  table.evict(changes, 0, 1);
  table.discard();
  table.store(changes);
  return changes;
}

void add_counts(Counts& counts, const Rows& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) counts[rows.keys[i]] = rows[i][0];
}

Counts counts_in(const Table& table) {
  Counts counts;
  add_counts(counts, table.rows_in(~Partitions()));
  return counts;
}

Counts counts_in(const Snapshot& snapshot) {
  Counts counts;
  for (std::size_t partition = 0; partition < job::partition_count; ++partition)
    add_counts(counts, snapshot.read(partition).front());
  return counts;
}

std::vector<Key> some_keys(std::mt19937& random, std::size_t count) {
  std::vector<Key> keys{INT64_MIN, INT64_MAX};
  while (keys.size() < count) keys.push_back(static_cast<Key>(random() % 600) - 300);
  return keys;
}

}  // namespace

TEST_CASE("partitions and initial values are what stored files rely on") {
  CHECK(scramble(0) == 0xE220A8397B1DCDAF);  // SplitMix64's published first output.
  CHECK(partition_of(0) == 0x1AF);
  std::vector<float> values(2);
  Rules{{.deviation = 1}, 7}.initialise(-5, values);
  CHECK(values == std::vector{-1.10850477F, -0.79473114F});
}

TEST_CASE("an index agrees with a map while keys come and go") {
  const int kinds = GENERATE(6, 26, 1000);  // The first two can fill an index to its limit.
  std::mt19937_64 random(static_cast<std::uint64_t>(kinds));
  std::vector<Key> keys{0, -1, INT64_MIN, INT64_MAX};
  while (std::ssize(keys) < kinds) keys.push_back(std::bit_cast<Key>(random()));
  KeyIndex index;
  std::map<Key, KeyIndex::Place> expected;
  for (KeyIndex::Place attempt = 0; attempt < 20'000; ++attempt) {
    const Key key = keys[random() % keys.size()];
    const KeyIndex::Place place = expected.contains(key) ? expected[key] : KeyIndex::nowhere;
    REQUIRE(index.find(key) == place);
    if (random() % 4 == 0) {
      REQUIRE(index.erase(key) == place);
      expected.erase(key);
    } else if (place == KeyIndex::nowhere) {
      index.add(key, expected[key] = attempt);
    }
  }
  std::map<Key, KeyIndex::Place> visited;
  index.for_each([&](Key key, KeyIndex::Place place) { CHECK(visited.emplace(key, place).second); });
  CHECK(visited == expected);
}

TEST_CASE("dirty rows show in lookups and can be taken back") {
  Table table = std::move(tables_of(counting()).front());
  count(table, {5, 5, -1});
  store_changes(table);
  count(table, {5, 9});
  CHECK(table.look_up({.keys = {9, 5, -1, 77}}).words == std::vector<float>{1, 3, 1, 0});
  CHECK(table.changes().size() == 2);
  table.discard();
  CHECK(table.look_up({.keys = {9, 5, -1, 77}}).words == std::vector<float>{0, 2, 1, 0});
  CHECK(table.size() == 2);
}

TEST_CASE("dropping partitions leaves the other dirty rows to be taken back") {
  std::mt19937 random(3);
  Table table = std::move(tables_of(counting()).front());
  count(table, some_keys(random, 300));
  store_changes(table);
  Counts before = counts_in(table);
  count(table, some_keys(random, 300));
  Counts with_dirty = counts_in(table);
  const auto is_dropped = [](const auto& entry) { return partition_of(entry.first) % 3 == 1; };
  CHECK(std::erase_if(before, is_dropped) < std::erase_if(with_dirty, is_dropped));
  table.drop(partitions_of(1, 3));
  CHECK(counts_in(table) == with_dirty);
  table.discard();
  CHECK(counts_in(table) == before);
}

TEST_CASE("a row that overflows stays as it was") {
  Table table = std::move(tables_of(schema_with({.optimizer = "adagrad"})).front());
  table.step(gradient_of(unique(std::vector<Key>{1, 2}), std::vector{1e30F, 1.F}, 1), 1);
  CHECK(table.changes().keys == std::vector<Key>{2});
}

TEST_CASE("rows keep their numbers while others come and go, and the hash follows them") {
  std::mt19937 random(1);
  Table table = std::move(tables_of(counting(200)).front());
  const Table empty = std::move(tables_of(counting()).front());
  Counts expected;
  std::uint64_t hash = 0;
  for (std::uint64_t round = 1; round <= 40; ++round) {
    const std::vector<Key> keys = some_keys(random, 50);
    count(table, keys, round);
    for (const Key key : keys) ++expected[key];
    Rows changes = table.changes();
    table.evict(changes, 0, 1);
    table.discard();
    hash += table.hash_change(changes);
    table.store(changes);

    const Counts found = counts_in(table);
    CHECK((found.size() == expected.size() || found.size() == 200 - 200 / 16));
    CHECK(std::ranges::all_of(keys, [&](Key key) { return found.contains(key); }));
    std::erase_if(expected, [&](const auto& entry) { return !found.contains(entry.first); });
    REQUIRE(found == expected);
    REQUIRE(found.size() <= 200);
    REQUIRE(hash == empty.hash_change(table.rows_in(~Partitions())));
  }
}

TEST_CASE("a bundle survives being encoded, and is malformed if it is cut short anywhere") {
  const Bundle bundle{{2, true, {INT64_MIN, 4}, {1, 2, 3, 4}}, {0, false, {7}}};
  const Bundle blank{{2}, {0}};
  const tensor::Buffer text = encode(bundle);
  for (std::size_t cut = 1; cut < text.size(); ++cut) {
    const std::vector pieces{text.slice(0, cut), tensor::Buffer(), text.slice(cut, text.size())};
    CHECK(decode(pieces, blank) == bundle);
    CHECK_THROWS_AS(decode(std::span(pieces).first(1), blank), ProtocolError);
  }
  CHECK_THROWS_AS(decode({&text, 1}, {{3}, {0}}), ProtocolError);
  CHECK_THROWS_AS(decode({&text, 1}, {{2}}), ProtocolError);
}

TEST_CASE("an archive gives the last rounds back, whoever wrote and merged them") {
  std::mt19937 random(2);
  const test::TempFolder folder;
  const Archive archive(folder.path());
  const Schema schema = counting(300);
  Table table = std::move(tables_of(schema).front());
  Counts before;
  for (std::uint64_t round = 1; round <= 16; ++round) {
    count(table, some_keys(random, 90), round);
    const std::size_t parts = 1 + round / 3 % 3;
    std::vector<Bundle> by_part = split_by_owner({store_changes(table)}, shards_as_owners(parts), parts);
    for (std::size_t part = 0; part < parts; ++part) {
      archive.add({round, round, 100 + round / 3, part, parts}, {1, schema.forms}, std::move(by_part[part]));
      archive.compact(round - 1, part, parts);
    }
    if (round > 1) REQUIRE(counts_in(archive.after(round - 1)) == before);
    REQUIRE(counts_in(archive.after(round)) == (before = counts_in(table)));
  }
  CHECK(std::distance(test::fs::directory_iterator(folder.path()), {}) < 16);
}

TEST_CASE("an archive prefers the later incarnation, and notices a file that is missing") {
  const test::TempFolder folder;
  const Archive archive(folder.path());
  const auto add = [&](const Volume& volume, const std::vector<Key>& keys) {
    Table table = std::move(tables_of(counting()).front());
    count(table, keys);
    archive.add(volume, {1, counting().forms}, {table.changes()});
  };
  add({1, 2, 10}, {1});
  add({3, 4, 10}, {2});
  add({3, 6, 20}, {3});
  add({3, 6, 20}, {4});
  add({3, 6, 10}, {5});
  add({7, 7, 20}, {6});
  CHECK(counts_in(archive.after(7)) == Counts{{1, 1}, {3, 1}, {6, 1}});
  CHECK(archive.after(7).has_changes_after(2));
  CHECK_FALSE(archive.after(7).has_changes_after(1));
  archive.cut_back(6);
  CHECK(archive.after(7).round() == 6);

  test::fs::remove(folder / Volume{1, 2, 10}.name());
  CHECK_THROWS_WITH(archive.after(7), ContainsSubstring("a file that ends with round 2 is missing"));
}

TEST_CASE("a file of rows that is cut or changed is refused") {
  const test::TempFolder folder;
  Table table = std::move(tables_of(counting()).front());
  count(table, {0});
  write_rows(folder / "rows", {1, counting().forms}, [&](std::size_t partition) {
    return partition == partition_of(0) ? Bundle{table.changes()} : Bundle();
  });
  const std::string whole = test::read_file(folder / "rows");
  const auto read = [&](const std::string& bytes) {
    return RowFile(folder.write("copy", bytes)).read(partition_of(0));
  };
  CHECK(read(whole) == Bundle{table.changes()});
  for (std::size_t place = 0; place < whole.size(); place += place < 200 ? 1 : 97) {
    std::string changed = whole;
    changed[place] ^= 1;
    CHECK_THROWS_AS(read(changed), InputError);
    CHECK_THROWS_AS(read(whole.substr(0, place)), InputError);
  }
}
