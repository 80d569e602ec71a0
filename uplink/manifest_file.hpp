// The file of a checkpoint's manifest: JSON with a version and a checksum. The aggregator writes and reads
// all of it. Exports read a part, and a site writes a part for its own tables. Calls block.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "job/tensors.hpp"

namespace fedring::uplink {

/// The manifest of the checkpoint that a job goes on from.
inline std::filesystem::path manifest_in(const std::filesystem::path& out) {
  return out / "checkpoint" / "manifest.json";
}

/// Throws InputError if no job has saved a checkpoint in `out`.
void require_manifest_in(const std::filesystem::path& out);

/// Has `read` take what it needs from the file's JSON. Throws InputError if the file is damaged or of a later
/// format, or if `read` finds the JSON malformed.
void read_manifest_file(const std::filesystem::path& path, const std::function<void(nlohmann::json&)>& read);

/// Throws ProtocolError if no model could have those tensors. `read_manifest_file` reports that as damage.
job::Tensors tensors_in_manifest(const nlohmann::json& json);

/// Returns once the file would survive a power cut.
void write_manifest_file(const std::filesystem::path& path, nlohmann::json json);

}  // namespace fedring::uplink
