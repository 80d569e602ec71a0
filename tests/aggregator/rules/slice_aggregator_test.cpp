#include "aggregator/rules/slice_aggregator.hpp"

#include <ranges>

#include "aggregator/rules/weighted_mean.hpp"
#include "tensor/hash.hpp"
#include "tests/aggregator/buffers.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;
using test::filled;

struct WeightedDelta {
  StagedCommit commit;
  double weight;
};

std::uint64_t aggregate(const std::vector<tensor::Spec>& specs, const ShardState& before,
                        const ShardState& next, const std::vector<WeightedDelta>& deltas,
                        double learning_rate) {
  AggregationPlan plan{.optimizer = job::FedAvg{learning_rate}, .step = 1};
  std::vector<roles::Aggregate::Term> terms;
  for (const auto& [commit, weight] : deltas) {
    plan.terms.push_back({commit});
    terms.push_back({.weight = weight, .share = weight});
  }
  plan.rule = std::make_shared<WeightedMean>(terms);
  SliceAggregator aggregator(before, next, plan);
  const update::Slicing slicing(update::ModelLayout(specs), {.most_bytes = 100'000});
  for (const update::Slice& slice : std::views::reverse(slicing.live())) aggregator.aggregate(slice);
  return aggregator.hash();
}

}  // namespace

TEST_CASE("commits past the memory budget wait on disk and aggregate to the same bits") {
  constexpr std::size_t count = 100'003;
  constexpr std::size_t bytes = count * sizeof(float);
  const std::size_t in_memory = GENERATE(0, 1, 3);
  const test::TempFolder folder;
  tensor::Pool pool;
  Staging staging(pool, folder.path(), in_memory * bytes);

  for (const float round : {1.0F, 2.0F}) {
    std::vector<WeightedDelta> deltas;
    for (const float value : {1.0F, 2.0F, 4.0F}) {
      const StagedCommit staged = staging.make_room(bytes);
      CHECK((staged.file == nullptr) == (deltas.size() < in_memory));
      const Buffer delta = filled(count, round * value);
      if (staged.file) staged.file->write(0, delta.bytes());
      if (!staged.file) std::ranges::copy(delta.bytes(), staged.memory.bytes().begin());
      deltas.push_back({staged, 0.25F * value});
    }
    const Buffer next = pool.take(bytes);
    const Buffer expected = filled(count, 10 + 0.25F * round * (1 + 4 + 16));
    CHECK(aggregate({{"w", Dtype::f32, {count}}}, {filled(count, 10)}, {next}, deltas, 1) ==
          tensor::Digest::of(expected.bytes()));
    CHECK((next.text() == expected.text()));
    CHECK(std::filesystem::is_empty(folder.path()));
  }
}

TEST_CASE("the learning rate is for parameters while buffers take the mean and integers the maximum") {
  struct Numbers {
    double parameter;
    std::int64_t counter;
    float statistic;
    std::uint16_t half;  // bf16
    std::uint16_t unused = 0;
  };
  const std::vector<tensor::Spec> specs({{"p", Dtype::f64},
                                         {"c", Dtype::i64, {}, Kind::buffer},
                                         {"s", Dtype::f32, {}, Kind::buffer},
                                         {"h", Dtype::bf16}});
  const tensor::Layout layout(specs);
  const auto packed = [&](Numbers numbers) {
    return Buffer::copy_of({reinterpret_cast<const char*>(&numbers), layout.bytes()});
  };
  constexpr std::uint16_t one = 0x3F80;
  constexpr std::uint16_t one_in_1024 = 0x3A80;
  const std::vector<WeightedDelta> deltas{{{packed({4, -7, 4, one_in_1024})}, 0.25},
                                          {{packed({8, -9, 8, one_in_1024})}, 0.75}};

  const Buffer master = filled(3, 0);
  master.floats()[2] = 1;
  Buffer model = packed({1, 5, 1, one});
  for (int round = 1; round <= 16; ++round) {
    const Buffer next = Buffer::unpooled(layout.bytes());
    if (round % 3 == 0) {
      aggregate(specs, {model, {}, master}, {next, {}, master}, deltas, 0.5);
    } else {  // The model first, twice over as after a withdrawal, and then the optimiser's state.
      aggregate(specs, {model, {}, master}, {next}, {deltas.front()}, 0.5);
      aggregate(specs, {model, {}, master}, {next}, deltas, 0.5);
      aggregate(specs, {model, {}, master}, {.master = master}, deltas, 0.5);
    }
    model = next;
    // A round moves the bf16 by a sixteenth of its spacing, which only the master copy can keep.
    const std::uint16_t half = round <= 8 ? one : one + 1;
    CHECK(model.text() == packed({1 + 3.5 * round, -7, 1 + 7 * static_cast<float>(round), half}).text());
  }
}

}  // namespace fedring::aggregator
