#include <fmt/core.h>

#include <array>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/export/checkpoint.hpp"
#include "orchestrator/export/export.hpp"
#include "tensor/files/safetensors.hpp"
#include "update/fragment.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;
using tensor::SafetensorsFile;

/// The names come from a trainer, so no file is written under any other name.
constexpr std::array config_names{"config.json", "generation_config.json", "adapter_config.json"};

/// A tensor to export, as the checkpoint has it.
struct Source {
  const SafetensorsFile* file = nullptr;
  tensor::Spec spec;
};

std::vector<SafetensorsFile> open_checkpoint(const fs::path& out, std::uint64_t round) {
  std::vector<SafetensorsFile> files;
  files.push_back(SafetensorsFile::open(out / "checkpoint" / fmt::format("round-{}.safetensors", round)));
  if (const fs::path frozen = out / "checkpoint" / "frozen.safetensors"; exists(frozen))
    files.push_back(SafetensorsFile::open(frozen));
  return files;
}

/// The result is by the name in the export.
std::map<std::string, Source> find_sources(const Checkpoint& checkpoint, bool is_adapter,
                                           const std::vector<SafetensorsFile>& files) {
  std::map<std::string, Source> stored;
  for (const SafetensorsFile& file : files) {
    for (const tensor::Layout::Entry& entry : file.layout().entries())
      stored.try_emplace(entry.spec.name, &file, entry.spec);
  }
  std::map<std::string, Source> sources;
  for (const job::TensorSpec& tensor : checkpoint.tensors) {
    if (tensor.table || (is_adapter && !tensor.adapter_name)) continue;
    if (tensor.local()) {
      fmt::print("{} is local, so it is left out\n", printable(tensor.name));
    } else if (!stored.contains(tensor.name)) {
      throw InputError(fmt::format("the checkpoint is damaged: tensor {} is missing", quote(tensor.name)));
    } else {
      sources[is_adapter ? tensor.adapter_name.value() : tensor.name] = stored.at(tensor.name);
    }
  }
  return sources;
}

void write_weights(const fs::path& path, const std::map<std::string, Source>& sources) {
  std::vector<tensor::Spec> specs;
  for (const auto& [name, source] : sources) specs.emplace_back(source.spec).name = name;
  const tensor::Layout layout(std::move(specs));
  const fs::path draft = fs::path(path).replace_extension("draft");
  fs::remove(draft);
  tensor::Pool pool;
  tensor::SafetensorsWriter writer(draft, {&layout}, pool);
  writer.write_header();
  const tensor::Buffer window = tensor::Buffer::unpooled(tensor::window_bytes);
  const auto all = update::Fragment::whole(layout);
  for (const update::Fragment::Piece& piece : all.pieces()) {
    const tensor::Spec& spec = all.entry_of(piece).spec;
    const Source& source = sources.at(spec.name);
    source.file->read(source.spec, piece.within, window.bytes().first(piece.bytes));
    writer.write(spec, piece.within, window.bytes().first(piece.bytes));
  }
  writer.sync();
  fs::rename(draft, path);
}

}  // namespace

void export_pretrained(const Export& request) {
  if (request.slots || !request.site.empty()) throw InputError("--slots and --site are for embedding tables");
  const Checkpoint checkpoint = Checkpoint::in(request.out);
  const bool is_adapter = checkpoint.config.contains("adapter_config.json");
  if (!is_adapter && !checkpoint.config.contains("config.json")) {
    throw InputError(fmt::format(
        "{}: the job's trainers have sent no configuration, as they do for a model of transformers or PEFT",
        request.out.string()));
  }
  const fs::path& folder = request.destination;
  if (exists(folder) && equivalent(folder, request.out))
    throw InputError(fmt::format("{}: this is the job's own folder; name another", folder.string()));
  if (is_directory(folder) && !is_empty(folder) && !request.replace)
    throw InputError(
        fmt::format("{}: it is not empty; name another folder, or pass --force", folder.string()));

  const std::vector<SafetensorsFile> files = open_checkpoint(request.out, checkpoint.round);
  const std::map<std::string, Source> sources = find_sources(checkpoint, is_adapter, files);
  tensor::make_folder(folder);
  write_weights(folder / (is_adapter ? "adapter_model.safetensors" : "model.safetensors"), sources);
  for (const char* name : config_names) {
    if (checkpoint.config.contains(name)) tensor::replace_file(folder / name, checkpoint.config.at(name));
  }
  fmt::print("{}: the {} after round {}, with {}\n", folder.string(), is_adapter ? "adapter" : "model",
             checkpoint.round, counted(sources.size(), "tensor"));
}

}  // namespace fedring::orchestrator
