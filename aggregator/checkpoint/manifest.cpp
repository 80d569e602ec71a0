#include "aggregator/checkpoint/manifest.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/format_version.hpp"
#include "roles/protocol/json_codec.hpp"
#include "tensor/hash.hpp"

namespace fedring::roles::aggregator {
BOOST_DESCRIBE_STRUCT(CountedRound, (), (ring, round))
BOOST_DESCRIBE_STRUCT(OutlierBaseline, (), (magnitudes, samples, trainers))
BOOST_DESCRIBE_STRUCT(BestModel, (events::Best), (model_hash, evaluators, compared, misses))
BOOST_DESCRIBE_STRUCT(Progress, (),
                      (run, finished, digests, aggregations, members, last_counted, stopping,
                       outlier_baseline, participation, kept, columns, config, stopped_by, best, last_eval))
}  // namespace fedring::roles::aggregator

namespace fedring::aggregator {

BOOST_DESCRIBE_STRUCT(EventLogMark, (), (bytes, lines))
BOOST_DESCRIBE_STRUCT(Manifest, (), (progress, settings, event_log, tensors))

namespace {

namespace codec = roles::codec;

constexpr std::uint64_t format_version = 2;
constexpr std::uint64_t max_manifest_bytes = std::uint64_t{512} << 20U;

std::string checksum(std::string_view text) {
  return roles::events::hash_text(tensor::hash(std::as_bytes(std::span(text))));
}

/// A member whose key in the file is not its name in the code. The keys are released, and must not change.
struct StoredKey {
  const char* object;  ///< A JSON pointer.
  const char* member;
  const char* key;
};
constexpr std::array stored_keys{
    StoredKey{"", "event_log", "journal"},
    StoredKey{"/progress", "digests", "seals"},
    StoredKey{"/progress", "aggregations", "folds"},
    StoredKey{"/progress", "last_counted", "credits"},
    StoredKey{"/progress", "outlier_baseline", "precedent"},
};

void rename_keys(codec::Json& json, const char* StoredKey::* from, const char* StoredKey::* to) {
  for (const StoredKey& each : stored_keys) {
    codec::Json& object = json[codec::Json::json_pointer(each.object)];
    if (!object.contains(each.*from)) continue;
    object[each.*to] = std::move(object[each.*from]);
    object.erase(each.*from);
  }
}

/// Throws ProtocolError.
codec::Json read_json(const std::filesystem::path& path) {
  const tensor::File file(path, tensor::File::Mode::read);
  codec::require(file.size() <= max_manifest_bytes, "a smaller file");
  codec::Json json = codec::parse(file.read_text(0, file.size()));
  std::uint64_t version = 0;
  codec::read(json["version"], version);
  require_readable_version(path, version, format_version);
  const codec::Json stated = json["checksum"];
  json.erase("checksum");
  codec::require(stated == checksum(codec::dump(json)), "it to match its checksum");
  rename_keys(json, &StoredKey::key, &StoredKey::member);
  return json;
}

}  // namespace

Manifest read_manifest(const std::filesystem::path& path) {
  try {
    Manifest manifest;
    codec::read(read_json(path), manifest);
    codec::require(!job::fault_in(manifest.tensors), "a model's tensors");
    return manifest;
  } catch (const ProtocolError& error) {
    throw InputError(fmt::format("{}: the checkpoint is damaged: {}", path.string(), error.what()));
  }
}

void write_manifest(const std::filesystem::path& path, const Manifest& manifest) {
  codec::Json json = codec::write(manifest);
  rename_keys(json, &StoredKey::member, &StoredKey::key);
  json["version"] = format_version;
  json["checksum"] = checksum(codec::dump(json));
  tensor::replace_file(path, codec::dump(json, 2) + '\n');
}

}  // namespace fedring::aggregator
