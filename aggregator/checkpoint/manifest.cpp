#include "aggregator/checkpoint/manifest.hpp"

#include "roles/protocol/json_codec.hpp"
#include "uplink/manifest_file.hpp"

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

}  // namespace

Manifest read_manifest(const std::filesystem::path& path) {
  Manifest manifest;
  uplink::read_manifest_file(path, [&](codec::Json& json) {
    rename_keys(json, &StoredKey::key, &StoredKey::member);
    codec::read(json, manifest);
    manifest.tensors = uplink::tensors_in_manifest(json);
  });
  return manifest;
}

void write_manifest(const std::filesystem::path& path, const Manifest& manifest) {
  codec::Json json = codec::write(manifest);
  rename_keys(json, &StoredKey::member, &StoredKey::key);
  uplink::write_manifest_file(path, std::move(json));
}

}  // namespace fedring::aggregator
