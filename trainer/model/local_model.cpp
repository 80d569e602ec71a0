#include "trainer/model/local_model.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"
#include "trainer/embedding/embeddings.hpp"
#include "uplink/model_memory.hpp"

namespace fedring::trainer {
namespace {

// Linux grants more memory than it has, and kills the process when the pages are touched. So a model that
// cannot fit is refused now.
void require_memory(std::uint64_t live_bytes, std::size_t copies, bool tensors_on_host) {
  if ((copies + (tensors_on_host ? 1 : 0)) * live_bytes <= tensor::machine_memory()) return;
  throw RunError(fmt::format(
      "the host cannot allocate {} for {} copies of the trained tensors: out of memory, as it has {} in all",
      byte_size(copies * live_bytes), copies, byte_size(tensor::machine_memory())));
}

/// Integers are not summed, so they can be neither masked nor noised. Noise could make a variance negative.
void keep_uncovered_tensors_local(std::vector<Tensor>& tensors, const job::Privacy& privacy) {
  for (Tensor& each : tensors) {
    const bool is_uncovered =
        !tensor::is_float(each.values.dtype) || (privacy.site_dp && each.kind == Kind::buffer);
    if (privacy.is_on() && each.kind != Kind::frozen && is_uncovered) each.kind = Kind::local;
  }
}

}  // namespace

// Where a round is one step, gradients and weights cross to the host while the GPU computes, which takes
// pinned memory. Pinning can take seconds, and would delay the heartbeats if it happened later.
LocalModel LocalModel::of(Model& model, const Setup& setup) {
  keep_uncovered_tensors_local(model.tensors, setup.job.privacy);
  UserTensors tensors(std::exchange(model.tensors, {}), describe(model.embeddings));
  if (const auto fault = job::fault_in(tensors.description(), setup.job, setup.id)) throw InputError(*fault);
  table::Schema schema(tensors.description(), setup.job.seed);
  Formats formats(tensors, setup.ring_settings(), setup.job.fragments());
  if (tensors.is_sharded() && !(model.process_group && model.process_group->syncs_gradients))
    throw InputError("a model has shards only if it has a process group that syncs gradients");
  std::shared_ptr<tensor::Device> device =
      tensors.device() ? tensor::open_gpu(*tensors.device()) : tensor::open_host();
  std::unique_ptr<tensor::Engine> engine = device->engine();
  engine->use_stream(nullptr);

  const std::size_t count = uplink::copies_for(setup.job);
  require_memory(formats.model.live.bytes(), count, !device->is_gpu());
  tensor::Pool copies = device->is_gpu() && setup.job.steps ? device->staging() : tensor::Pool(count);
  copies.reserve(formats.model.live.bytes(), count);
  return {std::move(tensors), std::move(formats), std::move(device),
          std::move(engine),  std::move(schema),  std::move(copies)};
}

}  // namespace fedring::trainer
