#include <ranges>

#include "aggregator/checkpoint/checkpoints.hpp"
#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/rules/slice_aggregator.hpp"
#include "diagnostics/error.hpp"
#include "tensor/hash.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;

Buffer filled(std::size_t count, float value) {
  Buffer buffer = Buffer::unpooled(count * sizeof(float));
  for (std::size_t i = 0; i < count; ++i) buffer.floats()[i] = value * static_cast<float>(i % 7 + 1);
  return buffer;
}

job::Job stepping_job(const std::string& patch = "{}") {
  return test::parsed(test::patched(test::synthetic_job(R"({"channels": {"uplink": {"sync": "gradients"}},
      "training": {"optimizer": {"name": "sgd", "momentum": 0.5}}})"),
                                    patch));
}

/// Saves a checkpoint whose model has a frozen part and whose optimiser has state.
void save(const Checkpoints& checkpoints, const std::filesystem::path& out, std::uint64_t round,
          float scale = 1) {
  const job::Job job = stepping_job();
  job::Tensors tensors = job::built_in_tensors(job);
  tensors.push_back({.name = "base", .shape = {3}, .kind = "frozen"});
  const ShardLayout shard_layout(job, tensors, 0, 1);
  const ShardState shard_state{
      filled(10, scale * static_cast<float>(round)), filled(3, 7), {}, {filled(10, 9)}};
  roles::Digests digests = shard_layout.digest_model(shard_state);
  tensor::Pool pool;
  digests.state = shard_layout.write(draft_files(out, {round}, {8}, 0), shard_state, pool);
  checkpoints.finalize({{{5}, {round}, digests, round, {{"eu", 1}}},
                        job::checkpoint_settings_of(job),
                        {12, {"a line"}},
                        tensors},
                       {8});
}

std::uint64_t aggregate(const std::vector<tensor::Spec>& specs, const ShardState& before,
                        const ShardState& next, const std::vector<WeightedDelta>& deltas,
                        double learning_rate) {
  SliceAggregator aggregator(before, next, deltas, job::FedAvg{learning_rate}, 1);
  const tensor::Slicing slicing(tensor::WeightsLayout(specs), {.most_bytes = 100'000});
  for (const tensor::Slice& slice : std::views::reverse(slicing.live())) aggregator.aggregate(slice);
  return aggregator.hash();
}

std::string line(const std::string& event, int round) {
  return test::json{{"event", event}, {"round", round}}.dump() + '\n';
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

TEST_CASE("a spilled commit's file serves another one only when nobody holds it") {
  const test::TempFolder folder;
  tensor::Pool pool;
  Staging staging(pool, folder.path(), 0);
  const auto first_byte = [](const StagedCommit& staged) {
    std::array<std::byte, 1> scratch{};
    return staged.read(0, scratch).front();
  };
  StagedCommit first = staging.make_room(1);
  first.file->write(0, std::array{std::byte{1}});
  const StagedCommit second = staging.make_room(1);
  second.file->write(0, std::array{std::byte{2}});
  CHECK(first_byte(first) == std::byte{1});
  first = {};
  CHECK(first_byte(staging.make_room(1)) == std::byte{1});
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
    aggregate(specs, {model, {}, master}, {next, {}, master}, deltas, 0.5);
    model = next;
    // A round moves the bf16 by a sixteenth of its spacing, which only the master copy can keep.
    const std::uint16_t half = round <= 8 ? one : one + 1;
    CHECK(model.text() == packed({1 + 3.5 * round, -7, 1 + 7 * static_cast<float>(round), half}).text());
  }
}

TEST_CASE("a checkpoint") {
  job::Job job = stepping_job();
  const test::TempFolder out;
  const Checkpoints checkpoints(job, out.path());
  CHECK_FALSE(checkpoints.resume());
  save(checkpoints, out.path(), 1);
  const std::string first_model = test::read_file(checkpoints.model_path());
  save(checkpoints, out.path(), 2);
  const std::string model = test::read_file(checkpoints.model_path());

  SECTION("comes back whole after a crash in the middle of the next one") {
    out.write("checkpoint/round-3.safetensors", "half a mod");
    out.write("checkpoint/round-3.8.draft", "a shard's part");
    out.write("checkpoint/manifest.draft", "{");
    std::filesystem::remove(checkpoints.model_path());
    out.write("model.safetensors", first_model);

    const Manifest resumed = checkpoints.resume().value();
    CHECK(resumed.progress.finished.value == 2);
    CHECK(resumed.progress.members.at(0).text() == "eu/1");
    CHECK(resumed.event_log.lines.at(0) == "a line");
    const ShardState shard_state{filled(10, 0), filled(3, 0), {}, {filled(10, 0)}};
    CHECK(ShardLayout(job, resumed.tensors, 0, 1)
              .read_checkpoint(checkpoint_files(out.path(), {2}), shard_state) == resumed.progress.digests);
    CHECK(shard_state.live.text() == filled(10, 2).text());
    CHECK(shard_state.frozen.text() == filled(3, 7).text());
    CHECK(shard_state.moments[0].text() == filled(10, 9).text());
    CHECK_FALSE(exists(out / "checkpoint/round-3.8.draft"));
    CHECK(test::read_file(checkpoints.model_path()) == model);
    CHECK_FALSE(exists(out / "checkpoint/round-1.safetensors"));
    CHECK_FALSE(exists(out / "checkpoint/round-1.state.safetensors"));
  }
  SECTION("is refused if any byte of it has changed") {
    for (const char* name : {"checkpoint/round-2.safetensors", "checkpoint/round-2.state.safetensors",
                             "checkpoint/manifest.json"}) {
      const std::string whole = test::read_file(out / name);
      for (std::size_t i = 0; i < whole.size(); ++i) {
        std::string damaged = whole;
        damaged[i] ^= 1;
        out.write(name, damaged);
        CAPTURE(name, i);
        CHECK_THROWS_AS(checkpoints.resume(), InputError);
      }
      out.write(name, whole);
    }
  }
  SECTION("outlasts a rewind whose first new checkpoint fails") {
    checkpoints.rewind({{9}, {1}});
    CHECK(checkpoints.resume().value().progress.finished.value == 1);
    std::filesystem::create_directory(out / "checkpoint/manifest.draft");
    CHECK_THROWS(save(checkpoints, out.path(), 2, 100));
    std::filesystem::remove(out / "checkpoint/manifest.draft");
    checkpoints.rewind({{10}, {2}});
    CHECK(checkpoints.resume().value().progress.finished.value == 2);
    CHECK(test::read_file(checkpoints.model_path()) == model);
  }
  SECTION("of a later format is refused") {
    out.write("checkpoint/manifest.json", R"({"version": 2})");
    CHECK_THROWS_WITH(checkpoints.resume(), ContainsSubstring("format version 2"));
  }
  SECTION("is not wound back") {
    job.rounds = 1;
    CHECK_THROWS_WITH(checkpoints.resume(), ContainsSubstring("is of round 2"));
  }
  SECTION("that is missing does not let a model be overwritten") {
    std::filesystem::remove(out / "checkpoint/manifest.json");
    CHECK_THROWS_WITH(checkpoints.resume(), ContainsSubstring("would be overwritten"));
  }
  SECTION("has one writer") {
    CHECK_THROWS_WITH(Checkpoints(job, out.path()), ContainsSubstring("another aggregator"));
  }
}

TEST_CASE("the event log has each round once after a restart") {
  const std::string old = line("join", 0) + line("round", 1);
  const std::string second = line("eval", 1) + line("round", 2);
  const auto [before, after] = GENERATE_REF(table<std::string, std::string>({
      {second, second},
      {line("join", 3), line("join", 3) + second},
      {second.substr(0, second.size() - 5), second},
      {second + line("eval", 2) + line("round", 3) + line("leave", 4) + "{\"ev", second + line("leave", 4)},
      {second + line("eval", 2) + line("done", 2), second + line("eval", 2) + line("done", 2)},
  }));
  const test::TempFolder out;
  const auto path = out.write("events.jsonl", old + before);
  const EventLogMark mark{old.size(), {R"({"event":"eval","round":1})", R"({"event":"round","round":2})"}};
  EventLog(path, {2}, mark).append(std::vector<std::string>{"next"});
  CHECK(test::read_file(path) == old + after + "next\n");
}

TEST_CASE("initial weights that do not fit the job are refused with the tensor named") {
  const test::Values five{{5}, {1, 2, 3, 4, 5}};
  const auto [weights, cause] = GENERATE_REF(table<test::Weights, std::string>({
      {test::Weights{{"tensors.0", five}}, R"(tensor "tensors.1" is missing)"},
      {test::Weights{{"tensors.0", five}, {"tensors.1", five}, {"x", five}},
       R"(tensor "x" is not in the model)"},
      {test::Weights{{"tensors.0", five}, {"tensors.1", {{5}, {1, 2, NAN, 4, 5}}}},
       R"(tensor "tensors.1" holds NaN or Inf)"},
  }));
  const test::TempFolder folder;
  job::Job job = test::parsed(test::synthetic_job());
  job.init = folder.write("start.safetensors", test::safetensors_of(weights));
  CHECK_THROWS_WITH(find_origin(job, Checkpoints(job, folder / "out")),
                    ContainsSubstring("start.safetensors") && ContainsSubstring(cause));
}

}  // namespace fedring::aggregator
