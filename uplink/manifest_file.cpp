#include "uplink/manifest_file.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/format_version.hpp"
#include "roles/protocol/json_codec.hpp"
#include "tensor/files/file.hpp"
#include "tensor/hash.hpp"

namespace fedring::uplink {
namespace {

namespace codec = roles::codec;

constexpr std::uint64_t manifest_version = 2;
constexpr std::uint64_t max_manifest_bytes = std::uint64_t{512} << 20U;

std::string checksum_of(const codec::Json& json) {
  const std::string text = codec::dump(json);
  return roles::events::hash_text(tensor::hash(std::as_bytes(std::span(text))));
}

[[noreturn]] void refuse_damaged(const std::filesystem::path& path, const std::exception& cause) {
  throw InputError(fmt::format("{}: the checkpoint is damaged: {}", path.string(), cause.what()));
}

}  // namespace

void require_manifest_in(const std::filesystem::path& out) {
  if (!exists(manifest_in(out)))
    throw InputError(fmt::format("{}: it has no checkpoint; name the job's --out folder", out.string()));
}

void read_manifest_file(const std::filesystem::path& path, const std::function<void(codec::Json&)>& read) {
  const tensor::File file(path, tensor::File::Mode::read);
  try {
    codec::require(file.size() <= max_manifest_bytes, "a smaller file");
    codec::Json json = codec::parse(file.read_text(0, file.size()));
    std::uint64_t version = 0;
    codec::read(json["version"], version);
    require_readable_version(path, version, manifest_version);
    const codec::Json stated = json["checksum"];
    json.erase("checksum");
    codec::require(stated == checksum_of(json), "it to match its checksum");
    read(json);
  } catch (const ProtocolError& error) {
    refuse_damaged(path, error);
  } catch (const codec::Json::exception& error) {
    refuse_damaged(path, error);
  }
}

job::Tensors tensors_in_manifest(const codec::Json& json) {
  job::Tensors tensors;
  codec::read(json.at("tensors"), tensors);
  codec::require(!job::fault_in(tensors), "a model's tensors");
  return tensors;
}

void write_manifest_file(const std::filesystem::path& path, codec::Json json) {
  json["version"] = manifest_version;
  json["checksum"] = checksum_of(json);
  tensor::replace_file(path, codec::dump(json, 2) + '\n');
}

}  // namespace fedring::uplink
