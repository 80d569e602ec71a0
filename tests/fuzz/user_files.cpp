// The targets for the files that users write or bring.
#include <algorithm>
#include <array>

#include "aggregator/checkpoint/init_model.hpp"
#include "job/parse/parse.hpp"
#include "job/plan.hpp"
#include "orchestrator/flame/import.hpp"
#include "orchestrator/site/policy.hpp"
#include "tensor/files/safetensors.hpp"
#include "tests/fuzz/harness.hpp"
#include "trainer/builtin/csv.hpp"
#include "trainer/builtin/idx.hpp"
#include "trust/signatures.hpp"

namespace fedring::fuzz {
namespace {

using namespace std::string_literals;

bool parse_job(const std::string& bytes) {
  return accepts<InputError>([&] {
    const job::Job job = job::parse("job.json", bytes);
    require_invariant(!job::plan(job, {}).empty() && !job::checkpoint_settings_of(job).empty());
  });
}

Seeds job_seeds() {
  const std::string start =
      R"({"version":1,"name":"j","rounds":2,"broker":"mqtt://h:1","roles":{"aggregator":{"quorum":1,"target":2,)"
      R"("deadline_s":1.5},"trainer":{"realms":{"eu":2,"us/w":1}}},"channels":{"r":{"pair":["trainer","trainer"],)"
      R"("sync":"gradients"},"u":{"pair":["trainer","aggregator"]}},)";
  return {
      start + R"("model":{"name":"synthetic","tensors":2,"elements":3}})",
      start +
          R"("model":{"name":"mlp","inputs":1,"hidden":[2],"classes":["a","b"]},"data":{"train":"{realm}.csv","features":["x"],)"
          R"("test":{"images":"i","labels":"l"}},"training":{"optimizer":{"name":"adamw","lr":0.1}}})",
      R"({"version":1,"name":"j","federation":"f","rounds":2,"params":{"a":[1]},"privacy":{"secure_aggregation":{"threshold":3},
          "site_dp":{"clip":1,"noise":2,"max_epsilon":9}},"roles":{"aggregator":{"shards":2},
          "t":{"kind":"trainer","realms":{"a":1,"b":2,"c":1},"process_group":true,"command":["x"]}},"channels":{"u":{"pair":["t","aggregator"]}}})",
      R"({"version":1,"name":"j","rounds":2,"roles":{"aggregator":{"best":{"metric":"m","goal":"min"},"optimizer":{"name":"diloco"}},
          "trainer":{"realms":{"a":2},"program":"p"}},"channels":{"u":{"pair":["trainer","aggregator"],"compression":"int4",
          "streaming":{"steps":6,"fragments":2,"delay":2}}}})",
      R"({"version":1,"name":"j","rounds":2,"roles":{"aggregator":{"rule":{"name":"median"}},"m":{"kind":"aggregator","realms":{"a":1}},
          "trainer":{"realms":{"a/b":1,"c":1,"d":1},"command":["x"]}},"channels":{"l":{"pair":["trainer","m"]},"h":{"pair":["m","aggregator"]},
          "u":{"pair":["trainer","aggregator"]}}})",
      R"({"version":1,"name":"j","rounds":2,"roles":{"aggregator":{"shards":2},"trainer":{"realms":{"a":2},"command":["x"]}},
          "channels":{"u":{"pair":["trainer","aggregator"],"sync":"gradients","schedule":"priority"}},"training":{"optimizer":{"name":"sgd","lr":1}}})"};
}

void require_shape(const builtin::Dataset& dataset) {
  require_invariant(dataset.features.size() == 2 * dataset.size() &&
                    std::ranges::all_of(dataset.labels, [](auto label) { return label < 2; }));
}

bool parse_csv(const std::string& bytes) {
  const auto with = [&](const std::vector<std::string>& classes) {
    return accepts<InputError>(
        [&] { require_shape(builtin::parse_csv("d.csv", bytes, {{2, {}, 2, classes}, "label"})); });
  };
  return with({}) || with({"é", "no"});
}

Seeds csv_seeds() {
  return {"a,b,label\n1.5,\"2\",1\n", "title\r\na;b;Label;\r\n1,5;-2e3;É;\r\n",
          "\xFF\xFE"
          "a\0,\0b\0,\0l\0a\0b\0e\0l\0"s};
}

// The first byte says where the labels end and the images begin.
bool parse_idx(const std::string& bytes) {
  if (bytes.empty()) return false;
  const std::string_view rest = std::string_view(bytes).substr(1);
  const std::size_t cut = std::min<std::size_t>(static_cast<unsigned char>(bytes[0]), rest.size());
  return accepts<InputError>([&] {
    require_shape(builtin::read_idx(file_of("input", rest.substr(cut)),
                                    file_of("labels", rest.substr(0, cut)), {2, {}, 2}, builtin::every_row));
  });
}

Seeds idx_seeds() { return {"\x09\0\0\x08\x01\0\0\0\x01\x01\0\0\x08\x02\0\0\0\x01\0\0\0\x02xy"s}; }

// The first byte is the header's length, so that a change in the header need not break the rest.
bool parse_safetensors(const std::string& bytes) {
  const std::string whole = bytes.starts_with('!') ? bytes.substr(1)
                                                   : bytes.substr(0, 1) + std::string(7, '\0') +
                                                         bytes.substr(bytes.empty() ? 0 : 1);
  return accepts<InputError>([&] {
    const auto file = tensor::SafetensorsFile::open(file_of("input", whole));
    require_invariant(file.layout().bytes() < whole.size());
    for (const tensor::Layout::Entry& entry : file.layout().entries()) {
      std::vector<std::byte> numbers(entry.bytes);
      file.read(entry.spec, 0, numbers);
    }
  });
}

Seeds safetensors_seeds() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[1,9]},)"
      R"("b":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  return {static_cast<char>(header.size()) + header + "123456789"};
}

bool parse_pins(const std::string& bytes) {
  return accepts<InputError>([&] {
    for (const auto& [realm, fingerprint] : trust::read_pins(file_of("input", bytes)))
      require_invariant(fingerprint.size() == 64);
  });
}

Seeds pins_seeds() { return {"# from the phone call\r\neu/de " + std::string(64, 'A') + "\n"}; }

constexpr const char* site_policy =
    R"({"version":1,"max_jobs":2,"programs":{"p":{"command":["x"],"params":{"lr":{"type":"number","minimum":0,"maximum":1},)"
    R"("on":{"enum":["a",1]}}}}})";
constexpr const char* offered_job =
    R"({"version":1,"name":"j","rounds":2,"params":{"lr":0.5,"on":"a"},"roles":{"aggregator":{},)"
    R"("trainer":{"realms":{"eu":1},"program":"p"}},"channels":{"u":{"pair":["trainer","aggregator"]}}})";
constexpr std::array<std::pair<const char*, const char*>, 3> flame_files{{
    {"schema.json",
     R"({"roles":[{"name":"t","isDataConsumer":true,"groupAssociation":[{"c":"default"}]},)"
     R"({"name":"a","groupAssociation":[{"c":"default"}]}],"channels":[{"name":"c","pair":["t","a"]}]})"},
    {"dataSpec.json", R"([{"role":"t","datasetGroups":{"default":["first","second"]}}])"},
    {"modelSpec.json",
     R"({"hyperparameters":{"rounds":5},"optimizer":{"sort":"fedyogi","kwargs":{"eta":0.1}}})"},
}};

/// The bytes stand in for one of the Flame job's files.
template <std::size_t Replaced>
void import_flame(const std::string& bytes) {
  for (std::size_t index = 0; const auto& [name, text] : flame_files)
    file_of(name, index++ == Replaced ? bytes : text);
  require_invariant(parse_job(orchestrator::flame::import_job(scratch()).job));
}

void admit_at_site(const orchestrator::SitePolicy& policy, const std::string& job) {
  admit(policy, {"j", job::Principal::Kind::site, "eu"}, "j", job);
}

void read_policy(const std::string& bytes) {
  admit_at_site(orchestrator::load_policy(file_of("site.json", bytes)), offered_job);
}

void read_offer(const std::string& bytes) {
  static const auto policy = orchestrator::load_policy(file_of("site.json", site_policy));
  admit_at_site(policy, bytes);
}

void read_index(const std::string& bytes) {
  const aggregator::InitModel model(file_of("init/model.safetensors.index.json", bytes).parent_path());
}

bool parse_document(const std::string& bytes) {
  return chosen_accepts<InputError>(
      bytes, {read_policy, read_offer, import_flame<0>, import_flame<1>, import_flame<2>, read_index});
}

Seeds document_seeds() {
  return numbered({site_policy, offered_job, flame_files[0].second, flame_files[1].second,
                   flame_files[2].second, R"({"weight_map":{}})"});
}

}  // namespace

Targets user_file_targets() {
  return {{"job", parse_job, job_seeds},    {"csv", parse_csv, csv_seeds},
          {"idx", parse_idx, idx_seeds},    {"safetensors", parse_safetensors, safetensors_seeds},
          {"pins", parse_pins, pins_seeds}, {"documents", parse_document, document_seeds}};
}

}  // namespace fedring::fuzz
