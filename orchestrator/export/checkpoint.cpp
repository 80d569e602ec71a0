#include "orchestrator/export/checkpoint.hpp"

#include <fmt/core.h>

#include <fstream>

#include "roles/protocol/json_codec.hpp"

namespace fedring::orchestrator {

Checkpoint Checkpoint::in(const std::filesystem::path& out) {
  namespace codec = roles::codec;
  const std::filesystem::path path = out / "checkpoint" / "manifest.json";
  std::ifstream file(path);
  if (!file)
    throw InputError(fmt::format("{}: it has no checkpoint; name the job's --out folder", out.string()));
  try {
    const codec::Json manifest = codec::Json::parse(file);
    Checkpoint checkpoint;
    codec::read(manifest.at("progress").at("finished"), checkpoint.round);
    codec::read(manifest.at("progress").value("config", codec::Json::object()), checkpoint.config);
    codec::read(manifest.at("tensors"), checkpoint.tensors);
    return checkpoint;
  } catch (const std::exception&) {
    throw InputError(fmt::format("{}: the checkpoint is damaged", path.string()));
  }
}

}  // namespace fedring::orchestrator
