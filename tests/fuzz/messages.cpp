// The targets for what peers say to each other.
#include "roles/protocol/wire.hpp"
#include "table/rows.hpp"
#include "tests/fuzz/harness.hpp"
#include "trust/signatures.hpp"
#include "update/codec.hpp"
#include "uplink/primitives.hpp"

namespace fedring::fuzz {
namespace {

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
  return {
      encode(Downstream(secure::Request{secure::Step::mask, {1}, {announcement}, {{"share"}}})),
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
      encode(Notice(RunConfig{.params = R"({"long, so compressed":")" + std::string(9000, 'x') + R"("})"})),
      encode(StopRequest{})};
}

bool parse_rows(const std::string& bytes) {
  const tensor::Buffer text = tensor::Buffer::copy_of(bytes);
  return accepts<ProtocolError>(
      [&] { require_invariant(encode(table::decode({&text, 1}, {{2}, {0}})).size() <= bytes.size()); });
}

Seeds rows_seeds() {
  return {std::string(table::encode({{2, true, {-1}, {1, 2}}, {0, false, {3, 4}}}).text())};
}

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

Targets message_targets() {
  using namespace roles;
  return {{"message",
           parse_message<TrainerHeartbeat, Notice, Upstream, Downstream, Order, ShardReport, MemberState,
                         Dashboard, History, StopRequest, Request, SiteStatus, events::Relayed>,
           message_seeds},
          {"shares", join_shares, shares_seeds},
          {"rows", parse_rows, rows_seeds},
          {"codes", decode_codes, code_seeds}};
}

}  // namespace fedring::fuzz
