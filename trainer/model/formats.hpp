// The layouts of a model, its updates and its gradients in the buffers that a trainer moves. Any thread may
// read them.
#pragma once

#include <string_view>

#include "job/job.hpp"
#include "update/model.hpp"

namespace fedring::trainer {

struct Formats {
  /// The name of the mask, which is a gradient's last entry. The mask has a number for each entry, which is
  /// above 0 if a batch reached that tensor. No user's tensor may have this name.
  static constexpr std::string_view mask_name = "__metadata__";

  Formats(const std::vector<tensor::Spec>& specs, const job::RingSettings& ring);

  update::ModelLayout model;
  tensor::Layout gradient;                      ///< The float parameters, in the types that the ring carries.
  std::vector<tensor::Section> update_buckets;  ///< Without the integer arrays.
  std::vector<tensor::Section> integer_arrays;
  std::vector<tensor::Section> gradient_buckets;
};

}  // namespace fedring::trainer
