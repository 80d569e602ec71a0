// The layouts of a model, its updates and its gradients in the buffers that a trainer moves. Any thread may
// read them.
#pragma once

#include <string_view>

#include "job/job.hpp"
#include "trainer/model/user_tensors.hpp"
#include "update/model.hpp"
#include "update/streaming.hpp"

namespace fedring::trainer {

struct Formats {
  /// The name of the mask, which is a gradient's last entry. The mask has a number for each entry, which is
  /// above 0 if a batch reached that tensor. No user's tensor may have this name.
  static constexpr std::string_view mask_name = "__metadata__";

  /// Parts of an update, in the order in which a ring reduces them.
  struct Sections {
    std::vector<tensor::Section> buckets;  ///< Without the integer arrays.
    std::vector<tensor::Section> integer_arrays;
  };

  Formats(const UserTensors& tensors, const job::RingSettings& ring, std::uint64_t fragments);

  /// What this process holds of the fragment. Fragment 0 is everything, unless the job streams.
  [[nodiscard]] const update::FragmentRanges& ranges_of(std::uint64_t fragment) const {
    return ranges.at(fragment);
  }
  /// The parts of the sections that are in the fragment.
  [[nodiscard]] Sections within(const Sections& sections, std::uint64_t fragment) const;
  [[nodiscard]] bool is_streamed() const { return ranges.size() > 1; }

  update::ModelLayout model;  ///< Of what this process holds.
  update::ModelLayout whole;  ///< The same as `model`, unless the model is sharded.
  tensor::Layout gradient;    ///< The float parameters, in the types that the ring carries.
  Sections all;               ///< Those of an update.
  Sections buffers;           ///< Without the parameters.
  Sections unsharded;         ///< Without the shards.
  std::vector<tensor::Section> gradient_buckets;
  std::vector<update::FragmentRanges> ranges;  ///< Of `model.live`, by fragment.
};

}  // namespace fedring::trainer
