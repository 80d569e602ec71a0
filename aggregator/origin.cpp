#include "aggregator/origin.hpp"

#include <fmt/core.h>

#include "aggregator/layouts.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {
namespace {

[[noreturn]] void refuse_init(const job::Job& job, const std::string& cause) {
  throw InputError(fmt::format("{}: it cannot be the model.init of {}: {}",
                               job.locate(job.init.value()).string(), job.file.string(), cause));
}

}  // namespace

Origin find_origin(const job::Job& job, const Checkpoints& checkpoints, tensor::Pool& pool) {
  if (auto checkpoint = checkpoints.resume(job, pool)) {
    Manifest& manifest = checkpoint->manifest;
    return {checkpoint->weights,         manifest.progress.model_hash,
            std::move(manifest.tensors), checkpoint->master,
            manifest.progress,           std::move(manifest.journal)};
  }
  if (!job.init) return {};
  auto file = tensor::SafetensorsFile::open(job.locate(*job.init));
  job::Tensors tensors = job::built_in_tensors(job);
  if (tensors.empty()) {
    if (const auto fault = job::fault_in(tensors_of(file.layout()))) refuse_init(job, *fault);
    return {.init = std::move(file)};
  }
  const tensor::Weights weights = read_init(job, file, tensors, pool);
  return {weights, tensor::hash(weights.live.bytes()), std::move(tensors)};
}

tensor::Weights read_init(const job::Job& job, const tensor::SafetensorsFile& file,
                          const job::Tensors& tensors, tensor::Pool& pool) {
  if (const auto difference = job::difference_in_file(tensors_of(file.layout()), tensors))
    refuse_init(job, *difference);
  const tensor::WeightsLayout layout = layout_of(tensors);
  const tensor::Buffer live = file.read(layout.live, pool);
  for (const auto& [spec, offset, bytes] : layout.live.entries()) {
    if (spec.kind == Kind::parameter && !tensor::all_finite(spec.dtype, live.slice(offset, bytes).bytes()))
      refuse_init(job, fmt::format("tensor {} holds NaN or Inf", quote(spec.name)));
  }
  return {live, tensor::Frozen::of(file.read(layout.frozen, pool))};
}

}  // namespace fedring::aggregator
