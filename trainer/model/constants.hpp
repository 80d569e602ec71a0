// Warns about constants of a site's own that the job's model has replaced, such as a loss's class weights or
// the mean that the site normalises by. A tensor counts as such a constant if it is frozen or a buffer, the
// first global model changes it, and the first round of training does not. It runs on the user's thread.
#pragma once

#include "trainer/model/model_port.hpp"

namespace fedring::trainer {

class Constants {
 public:
  Constants(ModelPort& port, const tensor::Layout& live) : port_(port), live_(live) {}

  /// Call it before the first global model is written to the user's tensors. `replaced_frozen` are the frozen
  /// tensors that differed from the job's.
  void compare_with(const update::Model& model, std::vector<std::string> replaced_frozen);
  /// Call it after the first round of training. Returns a warning if a replaced tensor has not changed since.
  std::optional<std::string> warning();

 private:
  /// A hash of the buffer with this index in the layout, as the user has it or else as `model` does.
  std::uint64_t hash_of(std::size_t entry, const update::Model* model = nullptr);

  ModelPort& port_;
  const tensor::Layout& live_;
  std::vector<std::pair<std::size_t, std::uint64_t>> replaced_buffers_;  // With their new hashes.
  std::vector<std::string> replaced_frozen_;
};

}  // namespace fedring::trainer
