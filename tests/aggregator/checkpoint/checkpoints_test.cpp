#include "aggregator/checkpoint/checkpoints.hpp"

#include "aggregator/checkpoint/origin.hpp"
#include "aggregator/shard/model_draft.hpp"
#include "diagnostics/error.hpp"
#include "tests/aggregator/buffers.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::aggregator {
namespace {

using test::filled;

job::Job stepping_job(const std::string& patch = "{}") {
  return test::parsed(test::patched(test::synthetic_job(R"({"channels": {"uplink": {"sync": "gradients"}},
      "training": {"optimizer": {"name": "sgd", "momentum": 0.5}}})"),
                                    patch));
}

std::shared_ptr<const tensor::File> frozen_file(const std::filesystem::path& folder, float value) {
  auto file = std::make_shared<tensor::File>(folder, tensor::File::Mode::scratch);
  file->write(0, filled(3, value).bytes());
  return file;
}

/// Saves a checkpoint whose model has a frozen part and whose optimiser has state.
void save(const Checkpoints& checkpoints, const std::filesystem::path& out, std::uint64_t round,
          float scale = 1) {
  const job::Job job = stepping_job();
  job::Tensors tensors = job::built_in_tensors(job);
  tensors.push_back({.name = "base", .shape = {3}, .kind = "frozen"});
  const ShardLayout shard_layout(job, tensors, 0, 1);
  const ShardState shard_state{
      filled(10, scale * static_cast<float>(round)), frozen_file(out, 7), {}, {filled(10, 9)}};
  roles::Digests digests = shard_layout.digest_model(shard_state);
  tensor::Pool pool;
  const ModelFiles drafts = draft_files(out, {round}, {8}, 0);
  if (round == 0) shard_layout.write_frozen(drafts.frozen, *shard_state.frozen, pool);
  ModelDraft model(shard_layout, drafts.model, pool);
  for (const update::Slice& slice : shard_layout.slicing().live()) model.write(shard_state.live, slice);
  model.finish();
  digests.state = shard_layout.write_state(drafts.state, shard_state, pool);
  checkpoints.finalize({{{5}, {round}, digests, round, {{"eu", 1}}},
                        job::checkpoint_settings_of(job),
                        {12, {"a line"}},
                        tensors},
                       {8});
}

}  // namespace

TEST_CASE("a checkpoint") {
  job::Job job = stepping_job();
  const test::TempFolder out;
  const Checkpoints checkpoints(job, out.path());
  CHECK_FALSE(checkpoints.resume());
  job.rounds = 2;
  for (const std::uint64_t round : {0, 1, 2}) save(checkpoints, out.path(), round);
  const std::string model = test::read_file(checkpoints.model_path());

  SECTION("comes back whole after a crash in the middle of the next one") {
    out.write("checkpoint/round-3.safetensors", "half a mod");
    out.write("checkpoint/round-3.8.draft", "a shard's part");
    out.write("checkpoint/manifest.draft", "{");
    std::filesystem::remove(checkpoints.model_path());

    const Manifest resumed = checkpoints.resume().value();
    CHECK(resumed.progress.finished.value == 2);
    CHECK(resumed.progress.members.at(0).text() == "eu/1");
    CHECK(resumed.event_log.lines.at(0) == "a line");
    const ShardState shard_state{filled(10, 0), frozen_file(out.path(), 0), {}, {filled(10, 0)}};
    CHECK(ShardLayout(job, resumed.tensors, 0, 1)
              .read_checkpoint(checkpoint_files(out.path(), {2}), shard_state) == resumed.progress.digests);
    CHECK(shard_state.live.text() == filled(10, 2).text());
    CHECK(shard_state.frozen->read_text(0, 12) == filled(3, 7).text());
    CHECK(shard_state.moments[0].text() == filled(10, 9).text());
    CHECK_FALSE(exists(out / "checkpoint/round-3.8.draft"));
    CHECK(test::read_file(checkpoints.model_path()) == model);
    CHECK_FALSE(exists(out / "checkpoint/round-1.safetensors"));
    CHECK_FALSE(exists(out / "checkpoint/round-1.state.safetensors"));
  }
  SECTION("holds no frozen tensor, and the whole model is never left out of date") {
    const auto names_in = [](const std::filesystem::path& path) {
      const auto file = tensor::SafetensorsFile::open(path);
      std::vector<std::string> names;
      for (const auto& entry : file.layout().entries()) names.push_back(entry.spec.name);
      return names;
    };
    CHECK(names_in(out / "checkpoint/round-2.safetensors") ==
          std::vector<std::string>{"tensors.0", "tensors.1"});
    CHECK(names_in(checkpoints.model_path()) == std::vector<std::string>{"base", "tensors.0", "tensors.1"});
    job.rounds = 9;
    save(checkpoints, out.path(), 3);
    CHECK_FALSE(exists(checkpoints.model_path()));
    checkpoints.complete_model();
    CHECK(test::read_file(checkpoints.model_path()).size() == model.size());
    CHECK(test::read_file(checkpoints.model_path()) != model);
  }
  SECTION("is refused if any byte of it has changed") {
    for (const char* name : {"checkpoint/round-2.safetensors", "checkpoint/round-2.state.safetensors",
                             "checkpoint/frozen.safetensors", "checkpoint/manifest.json"}) {
      const std::string whole = test::read_file(out / name);
      const std::string_view mark = R"("format":"pt")";  // It is for other readers, and fedring ignores it.
      const std::size_t marked = whole.find(mark);
      for (std::size_t i = 0; i < whole.size(); ++i) {
        if (i >= marked && i < marked + mark.size()) continue;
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
    out.write("checkpoint/manifest.json", R"({"version": 3})");
    CHECK_THROWS_WITH(checkpoints.resume(), ContainsSubstring("format version 3"));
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

TEST_CASE("initial weights that do not fit the job are refused with the tensor named") {
  const test::Values five{{5}, {1, 2, 3, 4, 5}};
  const auto [weights, cause] = GENERATE_REF(Catch::Generators::table<test::Weights, std::string>({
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
