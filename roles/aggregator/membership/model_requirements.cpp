#include "roles/aggregator/membership/model_requirements.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {

std::optional<std::string> ModelRequirements::objection(
    const job::TrainerId& id, const job::Tensors& tensors, const std::optional<job::Columns>& columns,
    const std::optional<job::Columns>& job_columns) const {
  if (auto fault = id.is_aggregator() ? job::fault_in(tensors) : job::fault_in(tensors, job_, id))
    return fault;
  if (columns && job_columns) {
    if (auto difference = job::difference(*columns, *job_columns)) return difference;
  }
  if (tensors_) {
    auto difference = job::difference_from_job(tensors, *tensors_);
    if (difference) *difference += ". If the aggregator has resumed another model, give it another --out";
    return difference;
  }

  if (const std::uint64_t share = job::live_bytes(tensors) / shards_; share > memory_) {
    return fmt::format("a shard's part of its model is {}, and the aggregator's machine has {} of memory",
                       byte_size(share), byte_size(memory_));
  }
  const auto unlike = init_ ? job::difference_in_init(*init_, tensors) : std::nullopt;
  return unlike ? std::optional("model.init does not fit its model: in the file, " + *unlike) : std::nullopt;
}

}  // namespace fedring::roles::aggregator
