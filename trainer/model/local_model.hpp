// The user's model as this process holds it: its tensors, their layouts, and the device that works on them.
#pragma once

#include "table/schema.hpp"
#include "tensor/device.hpp"
#include "trainer/model/formats.hpp"
#include "trainer/model/user_tensors.hpp"
#include "trainer/runtime/setup.hpp"

namespace fedring::trainer {

/// It belongs to the user's thread. Other threads use only `formats`, `device`, `schema` and `copies`.
struct LocalModel {
  /// Takes the tensors out of `model`. Throws InputError if they do not suit the job, and RunError if there
  /// is not enough memory for them.
  static LocalModel of(Model& model, const Setup& setup);

  /// Room on the host for the live tensors of a model or of an update.
  tensor::Buffer take_copy() { return copies.take(formats.model.live.bytes()); }

  UserTensors tensors;
  Formats formats;
  std::shared_ptr<tensor::Device> device;
  std::unique_ptr<tensor::Engine> engine;  ///< Runs its passes in the user's stream.
  table::Schema schema;
  tensor::Pool copies;
};

}  // namespace fedring::trainer
