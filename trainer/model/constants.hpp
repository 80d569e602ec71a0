// Warns about constants of a site's own that the job's model has replaced, such as a loss's class weights or
// the mean that the site normalises by. A tensor counts as such a constant if it is frozen or a buffer, the
// first global model changes it, and the first round of training does not. It runs on the user's thread.
#pragma once

#include "trainer/model/packer.hpp"

namespace fedring::trainer {

class Constants {
 public:
  Constants(Packer& packer, const tensor::WeightsLayout& layout) : packer_(packer), layout_(layout) {}

  /// Unpacks the first global model that this process gets, and notes which tensors that changes.
  void unpack_first(const tensor::Weights& model);
  /// Call it after the first round of training. Returns a warning if a replaced tensor has not changed since.
  std::optional<std::string> warning();

 private:
  Packer& packer_;
  const tensor::WeightsLayout& layout_;
  std::vector<std::pair<const tensor::Layout::Entry*, std::uint64_t>> replaced_;  // With their new hashes.
};

}  // namespace fedring::trainer
