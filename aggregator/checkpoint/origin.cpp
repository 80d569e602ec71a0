#include "aggregator/checkpoint/origin.hpp"

#include <fmt/core.h>

#include "aggregator/checkpoint/init_model.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::aggregator {
namespace {

[[noreturn]] void refuse_init(const job::Job& job, const std::string& cause) {
  throw InputError(fmt::format("{}: it cannot be the model.init of {}: {}",
                               job.locate(job.init.value()).string(), job.file.string(), cause));
}

}  // namespace

Origin find_origin(const job::Job& job, const Checkpoints& checkpoints) {
  if (auto manifest = checkpoints.resume())
    return {std::move(manifest->tensors), {}, std::move(manifest->progress), std::move(manifest->event_log)};
  if (!job.init) return {};
  if (const job::Tensors tensors = job::built_in_tensors(job); !tensors.empty()) {
    std::ignore = read_init(job, ShardLayout(job, tensors, 0, 1), {});
    return {tensors};
  }
  job::InitTensors contents = InitModel(job.locate(*job.init)).contents();
  if (const auto fault = job::fault_in(contents.tensors)) refuse_init(job, *fault);
  return {.init = std::move(contents)};
}

roles::Digests read_init(const job::Job& job, const ShardLayout& shard_layout,
                         const ShardState& shard_state) {
  const InitModel init(job.locate(job.init.value()));
  if (const auto difference = job::difference_in_init(init.contents(), shard_layout.tensors()))
    refuse_init(job, *difference);
  std::map<std::string, std::string> adapter_names;
  for (const job::TensorSpec& tensor : shard_layout.tensors()) {
    if (tensor.adapter_name) adapter_names[tensor.name] = *tensor.adapter_name;
  }
  return shard_layout.read_model(
      shard_state, [&](const tensor::Spec& spec, std::uint64_t offset, tensor::Out out) {
        if (!init.contents().is_adapter) {
          init.read(spec, offset, out);
        } else if (adapter_names.contains(spec.name)) {
          init.read({.name = adapter_names.at(spec.name)}, offset, out);
        } else {
          return false;
        }
        if (spec.kind == Kind::parameter && !tensor::all_finite(spec.dtype, out))
          refuse_init(job, fmt::format("tensor {} holds NaN or Inf", quote(spec.name)));
        return true;
      });
}

}  // namespace fedring::aggregator
