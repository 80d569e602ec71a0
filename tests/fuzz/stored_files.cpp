// The targets for the files that fedring writes and reads back. Checksums are corrected, since no fuzzer
// finds one by chance.
#include "aggregator/checkpoint/event_log.hpp"
#include "aggregator/checkpoint/manifest.hpp"
#include "aggregator/checkpoint/privacy_ledger.hpp"
#include "aggregator/checkpoint/sum_files.hpp"
#include "job/parse/parse.hpp"
#include "orchestrator/export/checkpoint.hpp"
#include "orchestrator/provision/broker_settings.hpp"
#include "roles/monitoring/dashboard.hpp"
#include "roles/monitoring/history.hpp"
#include "roles/protocol/json_codec.hpp"
#include "table/row_file.hpp"
#include "tensor/hash.hpp"
#include "tests/fuzz/harness.hpp"
#include "trainer/builtin/data_record.hpp"
#include "trainer/embedding/saved_tables.hpp"
#include "trust/authority.hpp"
#include "trust/pem.hpp"
#include "uplink/release_file.hpp"
#include "uplink/rewinds.hpp"
#include "uplink/state_files.hpp"
#include "uplink/state_keeper.hpp"

namespace fedring::fuzz {
namespace {

std::string released(const char* name) {
  return trust::read_text(std::filesystem::path(FEDRING_RELEASED) / name);
}

std::uint64_t hash_of(std::string_view bytes) { return tensor::hash(std::as_bytes(std::span(bytes))); }

std::string with_checksum(const std::string& manifest) {
  namespace codec = roles::codec;
  codec::Json json;
  if (!accepts<ProtocolError>([&] { json = codec::parse(manifest); }) || !json.is_object()) return manifest;
  json.erase("checksum");
  json["checksum"] = roles::events::hash_text(hash_of(codec::dump(json)));
  return codec::dump(json);
}

void read_events(const std::string& bytes) {
  std::ignore = roles::events::heading_of(bytes);
  const std::vector<roles::events::Logged> events = roles::events::LineReader().read(bytes + '\n');
  if (events.empty()) throw InputError("it has no event");
  roles::History history;
  roles::Dashboard dashboard;
  for (const roles::events::Logged& logged : events) {
    history.note(logged);
    dashboard.note(logged.event);
    std::ignore = warning_in(logged.event);
  }
}

void read_manifest(const std::string& bytes) {
  aggregator::read_manifest(file_of("manifest.json", with_checksum(bytes)));
}

// No rows are there, so the tables are refused in the end.
void read_for_export(const std::string& bytes) {
  file_of("checkpoint/manifest.json", with_checksum(bytes));
  accepts<InputError>([] { trainer::SavedTables::find(scratch(), ""); });
  require_invariant(!job::fault_in(orchestrator::Checkpoint::in(scratch()).tensors));
}

const aggregator::SumFiles& sum_files() {
  static const aggregator::SumFiles sums(job::parse("job.json", released("ddp/job.json")), scratch());
  return sums;
}

constexpr const char* first_sum = "sums/round-0-sum-1.json";

void read_sum(const std::string& bytes) {
  file_of(first_sum, bytes);
  std::ignore = sum_files().find({});
}

void read_spending(const std::string& bytes) {
  aggregator::read_spending(file_of("privacy.json", bytes).parent_path(), true);
}

bool parse_record(const std::string& bytes) {
  return chosen_accepts<InputError>(bytes,
                                    {read_events, read_manifest, read_for_export, read_sum, read_spending});
}

Seeds record_seeds() {
  sum_files().save({.totals = {{"n", {{2}, {1, 2}, true}}}, .trainers = {{"eu", 0}}, .hashes = {1}});
  return numbered({released("mlp/saved/events.jsonl"), released("tensors/saved/checkpoint/manifest.json"),
                   released("tables/saved/checkpoint/manifest.json"), trust::read_text(scratch() / first_sum),
                   R"({"version":1,"sums":3,"rho":0.25})"});
}

// The bytes are a state file whose header lacks its hash.
void read_as_state(const std::string& bytes) {
  const std::string header = bytes.substr(0, 168);
  const auto path =
      file_of("state/round-1.state", header + bytes_of(hash_of(header)) + bytes.substr(header.size()));
  uplink::StateFiles(path.parent_path(), "state").read({1}, {1});
}

// The bytes are a change to the header's last half, the label's length, the label, and the first partition.
void read_as_rows(std::string_view bytes) {
  using Extent = table::RowFile::Extent;
  constexpr std::uint64_t header_bytes = 8 + 2 * sizeof(Extent);
  const auto change = take<Extent>(bytes);
  const std::size_t label_bytes = take<std::uint8_t>(bytes);
  const std::string_view label = bytes.substr(0, label_bytes);
  const std::string_view rows = bytes.substr(label.size());
  std::string index = bytes_of(Extent{header_bytes + label.size(), rows.size(), hash_of(rows)});
  index.resize(job::partition_count * sizeof(Extent));
  const std::string header = std::string("frow") + bytes_of(std::uint32_t{2}) +
                             bytes_of(Extent{header_bytes + bytes.size(), index.size(), hash_of(index)}) +
                             bytes_of(Extent{header_bytes ^ change.offset, label.size() ^ change.bytes,
                                             hash_of(label) ^ change.hash});
  std::ignore = table::RowFile(file_of("rows", header + std::string(bytes) + index)).read(0);
}

bool parse_state(const std::string& bytes) {
  return any_accepts<InputError>([&] { read_as_state(bytes); }, [&] { read_as_rows(bytes); });
}

Seeds state_seeds() {
  uplink::StateFiles states(file_of("state/empty", "").parent_path(), "seed");
  states.write({{1}, {1}, 0, {tensor::Buffer::copy_of("first"), tensor::Buffer::copy_of("second")}});
  const std::string label = R"({"run":1,"forms":[{"name":"t","dim":2,"slots":["sum"],"local":false}]})";
  const table::Bundle rows = table::blank({{"t", 2, {"sum"}}}, table::Content::stored);
  return {trust::read_text(states.path_of({1})).erase(168, sizeof(std::uint64_t)),
          bytes_of(table::RowFile::Extent{}) + static_cast<char>(label.size()) + label +
              std::string(encode(rows).text())};
}

// Whatever the file held, the first statement on a subject must stand.
void read_releases(const std::string& bytes) {
  uplink::ReleaseFile releases(file_of("rounds.released", bytes));
  const bool is_first = releases.record({"subject"}, {"a"});
  require_invariant(releases.record({"subject"}, {"a"}) == is_first &&
                    !(is_first && releases.record({"subject"}, {"b"})));
}

// Repairing a repaired log must change nothing.
void repair_event_log(const std::string& bytes) {
  const auto repaired = [](const std::string& text) {
    const auto path = file_of("events.jsonl", text);
    const aggregator::EventLog log(path, {1}, {});
    return trust::read_text(path);
  };
  const std::string once = repaired(bytes);
  require_invariant(repaired(once) == once);
}

void read_broker_settings(const std::string& bytes) {
  std::ignore = orchestrator::has_listener(orchestrator::settings_for_kit_at("/moved", bytes));
}

void read_rewinds(const std::string& bytes) {
  uplink::follow_rewinds(file_of("rounds/2", "").parent_path(), file_of("aside/rewinds", bytes).parent_path(),
                         {.rounds = {{2}}, .rewinds = {{{7}, {1}}}}, [](const std::string&) { return 2; });
}

void read_data_record(const std::string& bytes) {
  const job::TrainerId trainer{"eu", 0};
  file_of(uplink::state_folder(scratch(), trainer) / "data", bytes);
  std::ignore = builtin::DataRecord(scratch(), trainer, 1).has_changed();
}

// The first three readers skip the lines that they cannot read, so only the last two may refuse a file.
bool parse_lines(const std::string& bytes) {
  read_releases(bytes);
  repair_event_log(bytes);
  read_broker_settings(bytes);
  return any_accepts<InputError>([&] { read_rewinds(bytes); }, [&] { read_data_record(bytes); });
}

Seeds line_seeds() {
  return {"\n1 7375626a656374 62\n", released("mlp/saved/events.jsonl"),
          orchestrator::broker_settings({"", 8883}, "/kit"), "1\n7 1\n8 3\n", "1 00000000000000ff\n"};
}

const std::filesystem::path& authority_folder() {
  static const std::filesystem::path folder = [] {
    const std::filesystem::path made = file_of("authority/empty", "").parent_path();
    trust::Authority authority(made, "f", {});
    const job::Principal site{"f", job::Principal::Kind::site, "eu"};
    authority.issue(site, trust::make_key(), {"localhost"}, std::chrono::days(1));
    authority.revoke(site);
    authority.broker = job::parse_broker_url("mqtts://localhost");
    authority.save();
    return made;
  }();
  return folder;
}

bool parse_kit_file(const std::string& bytes) {
  const auto file = file_of(authority_folder() / trust::Authority::ledger_file, bytes);
  return any_accepts<InputError>(
      [&] { std::ignore = trust::Authority(authority_folder(), "f", {}).revocations(); },
      [&] { std::ignore = trust::holder_of(*trust::read_certificates(file).front()); },
      [&] {
        trust::read_revoked_holders(file);
        trust::read_revocations(file);
      },
      [&] { trust::read_key(file); }, [&] { trust::read_request(file); });
}

Seeds kit_seeds() {
  static const std::string ledger = trust::read_text(authority_folder() / trust::Authority::ledger_file);
  const trust::Key key = trust::make_key();
  trust::write_key(scratch() / "key.pem", key);
  return {ledger, released("kits/saved/sites/north/cert.pem"), released("kits/saved/authority/revoked.pem"),
          trust::read_text(scratch() / "key.pem"),
          trust::request_for(key, {"f", job::Principal::Kind::site, "eu"})};
}

}  // namespace

Targets stored_file_targets() {
  return {{"records", parse_record, record_seeds},
          {"state", parse_state, state_seeds},
          {"lines", parse_lines, line_seeds},
          {"kit", parse_kit_file, kit_seeds}};
}

}  // namespace fedring::fuzz
