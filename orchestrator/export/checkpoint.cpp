#include "orchestrator/export/checkpoint.hpp"

#include "roles/protocol/json_codec.hpp"
#include "uplink/manifest_file.hpp"

namespace fedring::orchestrator {

Checkpoint Checkpoint::in(const std::filesystem::path& out) {
  namespace codec = roles::codec;
  uplink::require_manifest_in(out);
  Checkpoint checkpoint;
  uplink::read_manifest_file(uplink::manifest_in(out), [&](const codec::Json& manifest) {
    codec::read(manifest.at("progress").at("finished"), checkpoint.round);
    codec::read(manifest.at("progress").value("config", codec::Json::object()), checkpoint.config);
    checkpoint.tensors = uplink::tensors_in_manifest(manifest);
  });
  return checkpoint;
}

}  // namespace fedring::orchestrator
