// Follows a model while it is downloaded, so that a forward pass can start on the tensors that have come.
#pragma once

#include "roles/protocol/basics.hpp"
#include "tensor/buffer.hpp"

namespace fedring::uplink {

class DownloadObserver {
 public:
  virtual ~DownloadObserver() = default;

  /// A model for that round begins to arrive in `live`. It may yet be withdrawn.
  virtual void begin_model(roles::Round round, const tensor::Buffer& live, std::size_t tensors) = 0;
  /// The live tensor with this index in the layout has arrived whole.
  virtual void note_arrival(std::size_t entry) = 0;
};

}  // namespace fedring::uplink
