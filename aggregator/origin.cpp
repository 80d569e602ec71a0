#include "aggregator/origin.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {
namespace {

std::optional<std::string> unfitness(const tensor::Model& model, const job::Job& job) {
  const job::Tensors found = tensors_of(model.layout);
  if (const job::Tensors expected = job::built_in_tensors(job); !expected.empty()) {
    if (auto difference = job::difference(found, expected)) return difference;
  }
  if (auto fault = job::fault_in(found)) return fault;
  for (const auto& [spec, offset, bytes] : model.layout.entries()) {
    if (!tensor::all_finite(model.data.slice(offset, bytes).floats())) {
      return fmt::format("tensor {} holds NaN or Inf", quote(spec.name));
    }
  }
  return std::nullopt;
}

}  // namespace

Origin find_origin(const job::Job& job, const Checkpoints& checkpoints, tensor::Pool& pool) {
  if (auto checkpoint = checkpoints.resume(job, pool)) {
    Manifest& manifest = checkpoint->manifest;
    return {std::move(checkpoint->model), manifest.progress.model_hash, manifest.progress,
            std::move(manifest.journal)};
  }
  if (!job.init) return {};
  const std::filesystem::path path = job.locate(*job.init);
  tensor::Model model = tensor::read_safetensors(path, pool);
  if (const auto cause = unfitness(model, job)) {
    throw InputError(
        fmt::format("{}: it cannot be the model.init of {}: {}", path.string(), job.file.string(), *cause));
  }
  const std::uint64_t hash = tensor::hash(model.data.bytes());
  return {std::move(model), hash};
}

job::Tensors tensors_of(const tensor::Layout& layout) {
  job::Tensors tensors;
  for (const auto& entry : layout.entries()) {
    tensors.push_back({entry.spec.name, std::string(name_of(entry.spec.dtype)), entry.spec.shape});
  }
  return tensors;
}

tensor::Layout layout_of(const job::Tensors& tensors) {
  std::vector<tensor::Spec> specs;
  specs.reserve(tensors.size());
  for (const job::TensorSpec& spec : tensors)
    specs.push_back({spec.name, tensor::dtype_named(spec.dtype).value(), spec.shape});
  return tensor::Layout(std::move(specs));
}

}  // namespace fedring::aggregator
