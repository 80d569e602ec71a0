#include "aggregator/checkpoint/origin.hpp"

#include <fmt/core.h>

#include "aggregator/shard/layouts.hpp"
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
  job::Tensors in_file = tensors_of(tensor::SafetensorsFile::open(job.locate(*job.init)).layout());
  if (const auto fault = job::fault_in(in_file)) refuse_init(job, *fault);
  return {.init = std::move(in_file)};
}

roles::Digests read_init(const job::Job& job, const ShardLayout& shard_layout,
                         const ShardState& shard_state) {
  const auto file = tensor::SafetensorsFile::open(job.locate(job.init.value()));
  if (const auto difference = job::difference_in_file(tensors_of(file.layout()), shard_layout.tensors()))
    refuse_init(job, *difference);
  return shard_layout.read_model(file, shard_state, [&](const std::string& name) {
    refuse_init(job, fmt::format("tensor {} holds NaN or Inf", quote(name)));
  });
}

}  // namespace fedring::aggregator
