// The user's model as this process holds it: its tensors, their layouts, and the device that works on them.
#pragma once

#include "table/schema.hpp"
#include "tensor/device.hpp"
#include "trainer/model/formats.hpp"
#include "trainer/model/user_tensors.hpp"

namespace fedring::trainer {

/// It belongs to the user's thread. Other threads use only `formats`, `device` and `schema`.
struct LocalModel {
  UserTensors tensors;
  Formats formats;
  std::shared_ptr<tensor::Device> device;
  std::unique_ptr<tensor::Engine> engine;  ///< Runs its passes in the user's stream.
  table::Schema schema;
  tensor::Pool host_memory;
};

}  // namespace fedring::trainer
