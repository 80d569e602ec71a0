#include <zlib.h>

#include "tests/support/catch.hpp"
#include "tests/support/reference.hpp"
#include "trainer/builtin/csv.hpp"
#include "trainer/builtin/data_file.hpp"
#include "trainer/builtin/idx.hpp"
#include "trainer/builtin/mlp.hpp"
#include "trainer/builtin/split.hpp"

namespace fedring::builtin {
namespace {

std::string idx(const std::vector<char>& dimensions, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(dimensions.size())};
  for (const char extent : dimensions) bytes += {0, 0, 0, extent};
  return bytes + values;
}

std::string gzipped(const std::string& bytes) {
  const test::TempFolder folder;
  gzFile file = gzopen((folder / "gz").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return test::read_file(folder / "gz");
}

Dataset read_pair(const std::string& images, const std::string& labels) {
  const test::TempFolder folder;
  return read_idx(folder.write("images", images), folder.write("labels", labels), {.inputs = 2, .classes = 3},
                  every_row);
}

}  // namespace

TEST_CASE("IDX bytes are divided by 255 whether gzipped or not") {
  const std::string images = idx({2, 1, 2}, std::string("\x00\xFF\x33\x66", 4));
  for (const std::string& bytes : {images, gzipped(images)}) {
    const Dataset dataset = read_pair(bytes, idx({2}, "\x02\x01"));
    CHECK(dataset.features == std::vector<float>{0, 1, 0.2F, 0.4F});
    CHECK(dataset.labels == std::vector<std::uint32_t>{2, 1});
  }
}

TEST_CASE("IDX files that are cut or do not match are refused") {
  const std::string images = idx({2, 1, 2}, "abcd");
  const std::string labels = idx({2}, "\x02\x01");
  const std::string packed = gzipped(images);
  std::string damaged = packed;
  damaged[damaged.size() - 6] ^= 1;
  CHECK_THROWS_WITH(read_pair(packed.substr(0, packed.size() - 3), labels),
                    ContainsSubstring("images: it is truncated"));
  CHECK_THROWS_WITH(read_pair(damaged, labels), ContainsSubstring("images: its gzip data is damaged"));
  CHECK_THROWS_WITH(read_pair(idx({2, 1, 2}, "abc"), labels),
                    ContainsSubstring("images: it is truncated: its header declares 2 items"));
  CHECK_THROWS_WITH(read_pair("a,b,label\n", labels), ContainsSubstring("images: it is not an IDX file"));
  CHECK_THROWS_WITH(read_pair(idx({1, 2, 2}, "abcd"), labels),
                    ContainsSubstring("4 values, and model.inputs is 2"));
  CHECK_THROWS_WITH(read_pair(images, idx({1}, "\x01")),
                    ContainsSubstring("it has 2 images") && ContainsSubstring("has 1 label"));
  CHECK_THROWS_WITH(read_pair(images, idx({2}, "\x01\x03")),
                    ContainsSubstring("labels: item 2 has the label 3"));
  CHECK_THROWS_WITH(read_pair(labels, images), ContainsSubstring("so they are not labels"));
}

TEST_CASE("a data file past the limit is refused without reading it") {
  const test::TempFolder folder;
  std::filesystem::resize_file(folder.write("huge", ""), max_data_file_bytes + 1);
  CHECK_THROWS_WITH(read_data_file(folder / "huge"), ContainsSubstring("limit of 2 GiB"));
  CHECK_THROWS_WITH(read_data_file(folder.path()), ContainsSubstring("it is a folder"));
}

TEST_CASE("a split gives every row to one trainer and is as skewed as alpha says") {
  constexpr std::size_t shares = 4;
  constexpr std::uint32_t classes = 400;
  constexpr double per_class = 200;
  std::vector<std::uint32_t> labels(classes * static_cast<std::size_t>(per_class));
  for (std::uint32_t row = 0; row < labels.size(); ++row) labels[row] = row % classes;

  const double alpha = GENERATE(0.0, 0.01, 0.5, 5.0);
  const job::Split how{alpha > 0 ? std::optional(alpha) : std::nullopt};
  std::vector<std::uint32_t> all;
  double variance = 0;
  for (std::size_t index = 0; index < shares; ++index) {
    const std::vector<std::uint32_t> rows = split(labels, how, {index, shares}, 1);
    if (alpha == 0) CHECK(rows.size() == labels.size() / shares);
    std::vector<double> proportions(classes);
    for (const std::uint32_t row : rows) proportions[labels[row]] += 1 / per_class;
    for (const double proportion : proportions)
      variance += std::pow(proportion - 0.25, 2) / (classes * shares);
    all.insert(all.end(), rows.begin(), rows.end());
  }
  std::ranges::sort(all);
  CHECK((all == every_row(labels)));
  // Binomial for IID, and a marginal of the Dirichlet distribution otherwise.
  CHECK(variance == Approx(0.25 * 0.75 / (alpha == 0 ? per_class : shares * alpha + 1)).epsilon(0.15));
}

TEST_CASE("the mlp's gradient matches the reference for any depth and batch") {
  const char* hidden = GENERATE(R"({"model": {"hidden": []}})", R"({"model": {"hidden": [7, 4]}})");
  const test::Samples samples = test::make_samples(GENERATE(1, 1300), 1);
  const job::Job job = test::parsed(test::mlp_job(hidden));
  const Dataset data = parse_csv("d.csv", test::csv_of(samples), {std::get<job::Mlp>(job.model), "label"});
  Mlp mlp(job::built_in_tensors(job), 1);
  const double loss = mlp.backpropagate(data, every_row(data.labels));

  test::Weights weights;
  test::Weights gradient;
  const auto numbers = [](const Memory& memory) {
    const auto* first = static_cast<const float*>(memory.first);
    return std::vector<double>(first, first + memory.count);
  };
  for (const Tensor& tensor : mlp.tensors()) {
    weights[tensor.name] = {tensor.shape, numbers(tensor.values)};
    gradient[tensor.name] = {tensor.shape, numbers(tensor.gradient)};
  }
  const test::Loss expected = test::loss_of(weights, samples);
  CHECK(loss / static_cast<double>(samples.size()) == Approx(expected.mean).epsilon(1e-5));
  CHECK(test::largest_difference(expected.gradient, gradient) < 1e-6);
}

TEST_CASE("a model that the API cannot take is refused before joining") {
  const test::TempFolder folder;
  const auto job = folder.write(
      "job.json", test::synthetic_job(R"({"channels": {"ring": {"sync": "gradients"}}})").dump());
  std::vector<float> three(3);
  const auto join_with = [&](std::vector<Tensor> tensors) {
    join({std::move(tensors)}, {job, "eu", "0", "mqtt://127.0.0.1:1"});
  };
  CHECK_THROWS_WITH(join_with({}), "the model has no parameters");
  CHECK_THROWS_WITH(join_with({{"w", {2, 2}, three, three}}),
                    R"(tensor "w" has 3 values, and its shape calls for 4)");
  CHECK_THROWS_WITH(join_with({{"w", {3}, three}}), ContainsSubstring("0 gradient values"));
  CHECK_THROWS_WITH(join_with({{"w", {3}, three, three}, {"w", {3}, three, three}}),
                    R"(two tensors are named "w")");
}

}  // namespace fedring::builtin
