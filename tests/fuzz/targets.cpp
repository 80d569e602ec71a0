#include "tests/fuzz/targets.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "channels/framing/frame.hpp"
#include "job/parse/parse.hpp"
#include "job/plan.hpp"
#include "roles/protocol/wire.hpp"
#include "table/rows.hpp"
#include "tensor/files/file.hpp"
#include "tensor/files/safetensors.hpp"
#include "tensor/hash.hpp"
#include "trainer/builtin/csv.hpp"
#include "trainer/builtin/idx.hpp"
#include "trust/signatures.hpp"
#include "update/codec.hpp"
#include "uplink/primitives.hpp"

namespace fedring::fuzz {
namespace {

using namespace std::string_literals;
using Seeds = std::vector<std::string>;

void require_invariant(bool invariant) {
  if (!invariant) throw std::logic_error("a parser accepted something that breaks its invariant");
}

/// The path of a file in memory with these bytes. There are two such files.
template <int Slot>
std::string file_of(std::string_view bytes) {
  static const std::string path = fmt::format("/proc/self/fd/{}", ::memfd_create("fuzz", 0));
  tensor::File(path, tensor::File::Mode::replace).write(0, std::as_bytes(std::span(bytes)));
  return path;
}

template <class Refusal, class Parse>
bool accepts(Parse parse) {
  try {
    parse();
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

bool parse_frame(const std::string& bytes) {
  channels::FrameBytes header{};
  bytes.copy(reinterpret_cast<char*>(header.data()), header.size());
  // No fuzzer finds a checksum by chance, so the checksum is corrected to let the other checks be reached.
  const std::uint64_t checksum = tensor::hash(std::span(header).first(header.size() - sizeof checksum));
  if (bytes.size() <= header.size())
    std::memcpy(&header.at(header.size() - sizeof checksum), &checksum, sizeof checksum);
  return accepts<ProtocolError>([&] {
    const channels::Frame frame = channels::decode(header);
    require_invariant(frame.length <= channels::max_message_bytes &&
                      channels::decode(encode(frame)) == frame);
  });
}

Seeds frame_seeds() {
  const channels::FrameBytes header =
      channels::encode({.kind = channels::Frame::Kind::chunk, .transfer = 1, .length = 100});
  return {{reinterpret_cast<const char*>(header.data()), header.size()}};
}

template <class Message>
bool survives_a_round_trip(const std::string& bytes) {
  std::string again;
  if (!accepts<ProtocolError>([&] { again = roles::encode(roles::decode<Message>(bytes)); })) return false;
  require_invariant(roles::encode(roles::decode<Message>(again)) == again);
  return true;
}

template <class... Messages>
bool parse_message(const std::string& bytes) {
  return (static_cast<int>(survives_a_round_trip<Messages>(bytes)) + ...) > 0;
}

Seeds message_seeds() {
  using namespace roles;
  const TrainerId id{"eu", 1};
  const Summary summary{{{id, 5}}, {id}, {{"loss", 0.5}}, {{3}, {{"auc", Counts::of({}, {{2, 1}, {5, 2}})}}}};
  const secure::Announcement announcement{
      {"eu", "eu", 5, {1}, {{"auc", {}}}, {"c"}, true, {"k"}}, {"der"}, {"s"}};
  return {encode(Downstream(secure::Request{secure::Step::mask, {1}, {announcement}, {{"share"}}})),
          encode(Upstream(secure::Reply{secure::Step::unmask, {1}, announcement, {{"share"}}, {1, 2}, "no"})),
          encode(Order(Aggregate{.terms = {{{id}, 0.5}}, .unmasking = {{{1}, {{1, 2, 3, 4}}}}})),
          encode(TrainerHeartbeat{.id = id,
                                  .address = "h:1",
                                  .tensors = job::Tensors{{"w", "F32", {2}}},
                                  .fault = RingFault{{1}, id}}),
          encode(Notice(AggregatorHeartbeat{.incarnation = {1},
                                            .address = "[::1]:2",
                                            .settings = {{"seed", "1"}},
                                            .failure_timeout = Duration(9)})),
          encode(Notice(View{.members = {{id, {1}, "h:1"}}, .shards = {"h:2"}})),
          encode(Upstream(Hello{.id = id, .downloads = {{}}})),
          encode(Upstream(RegisterShard{.address = "h:1"})),
          encode(Upstream(BeginCommit{.serial = {1}, .samples = 1})),
          encode(Upstream(Commit{.serial = {1}, .summary = summary})),
          encode(Downstream(Open{.time_left = Duration(1)})),
          encode(Downstream(ModelPart{})),
          encode(Upstream(Query{.partitions = 0xF01})),
          encode(Order(Prepare{.tensors = {{"t", "F32", {2}, "table", {}, {{.optimizer = "sgd"}}}}})),
          encode(events::Relayed(events::Leave{id})),
          encode(Order(Prepare{.tensors = {{"w", "F32", {2}}}})),
          encode(Order(Aggregate{.terms = {{{id}, 0.5}}})),
          encode(ShardReport(UploadReceived{.upload = {id}})),
          encode(MemberState{.offer = Offer{}, .report = Report{}, .result = summary}),
          encode(Dashboard{.recent = {{}}, .eval = events::Eval{}}),
          encode(History{.training = {{"loss", {}}}, .timeline = {{}}, .incidents = {{}}}),
          encode(Request(SumRequest{{}, Arrays{{"n", {{2}, {1, 2}, true}}}})),
          encode(Notice(RunConfig{.params = R"({"lr":[1]})"})),
          encode(SiteStatus{{"fit"}}),
          encode(StopRequest{})};
}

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
          R"("test":{"images":"i","labels":"l"}},"training":{"optimizer":{"name":"adamw","lr":0.1}}})"};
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
    require_shape(builtin::read_idx(file_of<0>(rest.substr(cut)), file_of<1>(rest.substr(0, cut)), {2, {}, 2},
                                    builtin::every_row));
  });
}

Seeds idx_seeds() { return {"\x09\0\0\x08\x01\0\0\0\x01\x01\0\0\x08\x02\0\0\0\x01\0\0\0\x02xy"s}; }

// The first byte is the header's length, so that a change in the header need not break the rest.
bool parse_safetensors(const std::string& bytes) {
  const std::string whole = bytes.starts_with('!') ? bytes.substr(1)
                                                   : bytes.substr(0, 1) + std::string(7, '\0') +
                                                         bytes.substr(bytes.empty() ? 0 : 1);
  return accepts<InputError>([&] {
    const auto file = tensor::SafetensorsFile::open(file_of<0>(whole));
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

bool parse_rows(const std::string& bytes) {
  const tensor::Buffer text = tensor::Buffer::copy_of(bytes);
  return accepts<ProtocolError>(
      [&] { require_invariant(encode(table::decode({&text, 1}, {{2}, {0}})).size() <= bytes.size()); });
}

Seeds rows_seeds() {
  return {std::string(table::encode({{2, true, {-1}, {1, 2}}, {0, false, {3, 4}}}).text())};
}

bool parse_pins(const std::string& bytes) {
  return accepts<InputError>([&] {
    for (const auto& [realm, fingerprint] : trust::read_pins(file_of<0>(bytes)))
      require_invariant(fingerprint.size() == 64);
  });
}

Seeds pins_seeds() { return {"# from the phone call\r\neu/de " + std::string(64, 'A') + "\n"}; }

// The first byte says how many parties there are, and the rest is cut into their shares.
bool join_shares(const std::string& bytes) {
  uplink::OpenSslPrimitives primitives;
  if (bytes.empty()) return false;
  const std::size_t parties = 1 + static_cast<unsigned char>(bytes[0]) % 4;
  const std::size_t size = (bytes.size() - 1) / parties;
  std::map<std::size_t, std::vector<roles::Bytes>> shares;
  for (std::size_t place = 0; place < parties; ++place)
    shares[place] = {{bytes.substr(1 + place * size, size)}};
  const roles::Bytes key{std::string(32, 'k')};
  require_invariant(!primitives.open(key, shares[0][0]) && !trust::certificate_in_der(bytes));
  std::ignore = primitives.agree(key, shares[0][0]);
  return !primitives.join(shares).empty();
}

Seeds shares_seeds() { return {"\x01" + std::string(64, 's')}; }

/// What a fuzzed input says in front of the encoded numbers.
struct CodeHeader {
  std::uint8_t codec = 0;
  std::uint8_t dtype = 0;
  std::uint16_t start = 0;
  std::uint16_t count = 0;

  [[nodiscard]] update::EncodedSection numbers() const {
    using enum update::Codec;
    const Dtype type = std::array{Dtype::f32, Dtype::f64, Dtype::bf16, Dtype::f16}.at(dtype % 4);
    const std::size_t size = tensor::size_of(type);
    return {{type, Kind::parameter, start * size, (1 + count % (3 * update::chunk_numbers)) * size},
            std::array{bf16, int8, int4, topk, topk_int8}.at(codec % 5)};
  }
};

// A link sees to it that a slice has the right length. Malformed bytes are decoded too, which must be safe.
bool decode_codes(const std::string& bytes) {
  if (bytes.size() < sizeof(CodeHeader)) return false;
  CodeHeader header;
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  const update::EncodedSection numbers = header.numbers();
  std::vector<std::byte> encoded(encoded_bytes_of(numbers));
  bytes.copy(reinterpret_cast<char*>(encoded.data()), encoded.size(), sizeof header);

  const Dtype wide = tensor::wide(numbers.dtype);
  std::vector<std::byte> model(numbers.bytes);
  std::vector<std::byte> values(numbers.bytes / tensor::size_of(numbers.dtype) * tensor::size_of(wide));
  add_decoded(numbers, model, model, encoded);
  decode(numbers, values, encoded);
  require_invariant(extent_of_decoded(numbers, encoded).is_finite == tensor::all_finite(wide, values));
  const bool is_accepted = is_well_formed(numbers, encoded);
  encode(numbers, encoded, values);
  require_invariant(is_well_formed(numbers, encoded));
  return is_accepted;
}

Seeds code_seeds() {
  Seeds seeds;
  for (std::uint8_t codec = 0; codec < 5; ++codec) {
    const CodeHeader header{.codec = codec, .start = 4001, .count = 300};
    std::vector<float> values(1 + header.count);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 101) - 50;
    std::string encoded(encoded_bytes_of(header.numbers()), '\0');
    encode(header.numbers(), std::as_writable_bytes(std::span(encoded)),
           std::as_writable_bytes(std::span(values)));
    seeds.push_back(std::string(reinterpret_cast<const char*>(&header), sizeof header) + encoded);
  }
  return seeds;
}

}  // namespace

const std::vector<Target>& all_targets() {
  using namespace roles;
  static const std::vector<Target> targets{
      {"frame", parse_frame, frame_seeds},
      {"message",
       parse_message<TrainerHeartbeat, Notice, Upstream, Downstream, Order, ShardReport, MemberState,
                     Dashboard, History, StopRequest, Request, SiteStatus, events::Relayed>,
       message_seeds},
      {"job", parse_job, job_seeds},
      {"csv", parse_csv, csv_seeds},
      {"idx", parse_idx, idx_seeds},
      {"safetensors", parse_safetensors, safetensors_seeds},
      {"pins", parse_pins, pins_seeds},
      {"shares", join_shares, shares_seeds},
      {"rows", parse_rows, rows_seeds},
      {"codes", decode_codes, code_seeds},
  };
  return targets;
}

const Target& target_named(std::string_view name) {
  return all_targets().at(std::ranges::find(all_targets(), name, &Target::name) - all_targets().begin());
}

}  // namespace fedring::fuzz
