// Finds the tensors that a site means as constants of its own, and that the job's model has replaced: a
// loss's class weights, or the mean that it normalises by. Those are frozen tensors and buffers that the
// first global model changes and the first round of training does not. It runs on the user's thread.
#pragma once

#include "trainer/model/packer.hpp"

namespace fedring::trainer {

class Constants {
 public:
  Constants(Packer& packer, const tensor::WeightsLayout& layout) : packer_(packer), layout_(layout) {}

  /// Unpacks the first global model that this process gets, and notes which tensors that changes.
  void unpack_first(const tensor::Weights& model);
  /// Once the first round has been trained: the warning, if any of those tensors has not changed since.
  std::optional<std::string> warning();

 private:
  Packer& packer_;
  const tensor::WeightsLayout& layout_;
  std::vector<std::pair<const tensor::Layout::Entry*, std::uint64_t>> replaced_;  // With their new hashes.
};

}  // namespace fedring::trainer
