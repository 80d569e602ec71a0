#include "tensor/files/safetensors.hpp"

#include "diagnostics/error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

namespace fedring::tensor {

using test::safetensors_of;

TEST_CASE("a model keeps its names and shapes and values in whatever order it was stored") {
  const test::Weights weights{
      {"b", {{2, 2}, {1, 2, 3, 4}}}, {"a", {{3}, {5, 6, 7}}}, {"scalar", {{}, {8}}}, {"empty", {{0, 4}, {}}}};
  const test::TempFolder folder;
  const auto file = SafetensorsFile::open(folder.write("in", safetensors_of(weights)));
  Pool pool;
  const auto write_alone = [&](const auto& write) {  // As a shard does.
    SafetensorsWriter writer(folder / "out", {&file.layout()}, pool);
    write(writer);
    writer.sync();
  };
  std::vector<float> data(file.layout().bytes() / sizeof(float));
  for (const auto& [spec, offset, bytes] : file.layout().entries()) {
    const std::span numbers = std::as_writable_bytes(std::span(data)).subspan(offset, bytes);
    file.read(spec, 0, numbers);
    write_alone([&](auto& writer) { writer.write(spec, bytes / 2, numbers.subspan(bytes / 2)); });
    write_alone([&](auto& writer) { writer.write(spec, 0, numbers.first(bytes / 2)); });
  }
  CHECK(data == std::vector<float>{5, 6, 7, 1, 2, 3, 4, 8});

  write_alone([](auto& writer) { writer.write_header(); });
  CHECK(std::filesystem::file_size(folder / "out") % 8 == 0);
  const test::Weights written = test::read_weights(folder / "out");
  REQUIRE(written.size() == weights.size());
  for (const auto& [name, tensor] : weights) {
    CHECK(written.at(name).shape == tensor.shape);
    CHECK(written.at(name).values == tensor.values);
  }
}

TEST_CASE("a model file that is cut anywhere is refused") {
  const std::string whole = safetensors_of({{"w", {{2}, {1, 2}}}});
  const test::TempFolder folder;
  for (std::size_t size = 1; size < whole.size(); ++size) {
    CHECK_THROWS_WITH(SafetensorsFile::open(folder.write("m", whole.substr(0, size))),
                      ContainsSubstring("truncated"));
  }
}

TEST_CASE("a malformed model file is refused with its name and the cause") {
  const std::string w = R"("w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]})";
  const auto [bytes, cause] = GENERATE_REF(table<std::string, std::string>({
      {"", "it is empty"},
      {"PK\x03\x04 a PyTorch pickle", "another format"},
      {safetensors_of("[]", ""), "not a JSON object"},
      {safetensors_of("{" + w + "," + w + "}", "1234"), R"(two tensors are named "w")"},
      {safetensors_of("{" + w + "}", "12345"), "too long"},
      {safetensors_of("{" + w + R"(, "v": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})", "1234"),
       "overlap"},
      {safetensors_of(R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", "1234"),
       "do not fit its shape"},
      {safetensors_of(R"({"w": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}})", "1234"),
       R"(no valid "shape")"},
      {safetensors_of(R"({"w": {"dtype": "F32", "shape": [4294967296, 4294967296]}})", ""), "past the limit"},
      {safetensors_of(R"({"w": 3})", ""), "unknown type"},
      {safetensors_of(R"({"w": )" + std::string(100'000, '['), ""), "nested too deeply"},
  }));
  const test::TempFolder folder;
  const auto path = folder.write("start.safetensors", bytes);
  CHECK_THROWS_AS(SafetensorsFile::open(path), InputError);
  CHECK_THROWS_WITH(SafetensorsFile::open(path),
                    ContainsSubstring(path.string()) && ContainsSubstring(cause));
}

}  // namespace fedring::tensor
