// What model.init names: a safetensors file, or a folder as transformers and PEFT save one. Such a folder has
// a model in one file, a model in several files with an index, or an adapter. Calls block.
#pragma once

#include "job/tensors.hpp"
#include "tensor/files/safetensors.hpp"

namespace fedring::aggregator {

class InitModel {
 public:
  /// Reads the headers. Throws InputError.
  explicit InitModel(const std::filesystem::path& path);

  [[nodiscard]] const job::InitTensors& contents() const { return contents_; }
  /// Fills `out` from `offset` in the tensor `spec`, which must be in a file by its name or an alias.
  void read(const tensor::Spec& spec, std::uint64_t offset, std::span<std::byte> out) const;
  /// Of all the tensors' values.
  [[nodiscard]] std::uint64_t hash() const;

 private:
  void add(const std::filesystem::path& file);

  job::InitTensors contents_;
  std::vector<tensor::SafetensorsFile> files_;
  std::map<std::string, std::size_t> file_of_;  // By the tensor's name.
};

}  // namespace fedring::aggregator
