#include "tensor/files/bulk_file.hpp"

#include <numeric>
#include <random>

#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

namespace fedring::tensor {

TEST_CASE("writers of one process leave each byte in its place however their runs meet pages") {
  const std::size_t longest_run = GENERATE(70'000, 3'000'000, 20'000'000);
  std::minstd_rand random(longest_run);
  std::string expected;
  expected.resize(21'000'003);
  for (char& each : expected) each = static_cast<char>(random());
  const std::span bytes = std::as_bytes(std::span(expected));

  const test::TempFolder folder;
  Pool pool;
  std::array writers{BulkFile(folder / "file", pool), BulkFile(folder / "file", pool)};
  for (std::size_t offset = 0; offset < bytes.size();) {
    const std::size_t size = std::min(random() % longest_run, bytes.size() - offset);
    writers.at(random() % 2).write(offset, bytes.subspan(offset, size));
    offset += size;
  }
  for (BulkFile& writer : writers) writer.sync();

  const File file(folder / "file", File::Mode::read);
  CHECK((file.read_text(0, file.size()) == expected));
}

TEST_CASE("a file that cannot be opened for direct writes is written through the cache") {
  std::string expected(std::size_t{3} << 20U, '\0');
  std::iota(expected.begin(), expected.end(), 0);
  const test::TempFolder folder;
  Pool pool;
  BulkFile writer(folder / "file", pool);
  std::filesystem::rename(folder / "file", folder / "moved");
  writer.write(0, std::as_bytes(std::span(expected)));
  writer.sync();

  const File file(folder / "moved", File::Mode::read);
  CHECK((file.read_text(0, file.size()) == expected));
}

}  // namespace fedring::tensor
