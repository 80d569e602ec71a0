#include "aggregator/checkpoint/init_model.hpp"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "aggregator/shard/layouts.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"

namespace fedring::aggregator {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> files_in_index(const fs::path& index) {
  std::set<fs::path> files;
  try {
    const auto json = nlohmann::json::parse(std::ifstream(index));
    for (const auto& [tensor, name] : json.at("weight_map").get<std::map<std::string, std::string>>()) {
      if (fs::path(name).filename() != name)
        throw InputError(fmt::format("{}: {} is no file in this folder", index.string(), quote(name)));
      files.insert(index.parent_path() / name);
    }
  } catch (const nlohmann::json::exception&) {
    throw InputError(
        fmt::format(R"({}: expected JSON with a "weight_map" of tensors to files)", index.string()));
  }
  return files;
}

}  // namespace

InitModel::InitModel(const fs::path& path) {
  if (!is_directory(path)) {
    add(path);
  } else if (exists(path / "model.safetensors")) {
    add(path / "model.safetensors");
  } else if (const fs::path index = path / "model.safetensors.index.json"; exists(index)) {
    for (const fs::path& file : files_in_index(index)) add(file);
  } else if (const fs::path adapter = path / "adapter_model.safetensors"; exists(adapter)) {
    contents_.is_adapter = true;
    add(adapter);
  } else {
    throw InputError(
        fmt::format("{}: this folder has no model.safetensors, model.safetensors.index.json or "
                    "adapter_model.safetensors; "
                    "write it with save_pretrained",
                    path.string()));
  }
}

void InitModel::add(const fs::path& file) {
  for (job::TensorSpec& tensor :
       tensors_of(files_.emplace_back(tensor::SafetensorsFile::open(file)).layout())) {
    if (!file_of_.emplace(tensor.name, files_.size() - 1).second)
      throw InputError(fmt::format("{}: another file has tensor {} too", file.string(), quote(tensor.name)));
    contents_.tensors.push_back(std::move(tensor));
  }
}

void InitModel::read(const tensor::Spec& spec, std::uint64_t offset, std::span<std::byte> out) const {
  auto file = file_of_.find(spec.name);
  for (const std::string& alias : spec.aliases) {
    if (file == file_of_.end()) file = file_of_.find(alias);
  }
  files_.at(file->second).read(spec, offset, out);
}

std::uint64_t InitModel::hash() const {
  tensor::Digest digest;
  std::vector<std::byte> buffer(std::size_t{1} << 20U);
  std::uint64_t position = 0;
  for (const tensor::SafetensorsFile& file : files_) {
    for (const auto& [spec, start, bytes] : file.layout().entries()) {
      for (std::uint64_t offset = 0; offset < bytes; offset += buffer.size()) {
        const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), bytes - offset));
        file.read(spec, offset, piece);
        digest.add(position + start + offset, piece);
      }
    }
    position += file.layout().bytes();
  }
  return digest.value();
}

}  // namespace fedring::aggregator
