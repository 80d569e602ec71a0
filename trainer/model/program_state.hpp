// Copies and restores what a training program has beside the model: the optimiser's state, which its ring may
// share, the program's own state, and its local tensors. It runs on the user's thread.
#pragma once

#include "roles/trainer/io.hpp"
#include "trainer/model/local_model.hpp"
#include "update/update.hpp"

namespace fedring::trainer {

class ProgramState {
 public:
  struct Copy {
    roles::trainer::OptimizerState shared;
    std::vector<tensor::Buffer> parts;  ///< For the site's disk. None if the program has no state.
  };

  /// With `shares`, the ring's other members may take the optimiser's state. Throws InputError if the model
  /// has a callback that saves and none that loads, or the reverse.
  ProgramState(LocalModel& local_model, const Model& model, bool shares);

  /// `stamp` says how far the state has been trained. The copy's stamp also has the shared state's hash and
  /// size. The parts of a streaming trainer's local `weights` come last.
  Copy copy(roles::StateStamp stamp, const std::vector<tensor::Buffer>& weights);
  static std::span<const tensor::Buffer> weights_in(const std::vector<tensor::Buffer>& parts);
  /// Loads what the round is to start from. With `in_step`, the members of the ring step together.
  void load(const roles::trainer::Train& work, bool in_step);

 private:
  using Save = std::function<void(const Model::Allocate&)>;

  tensor::Buffer call(const Save& save);
  void restore(const std::vector<tensor::Buffer>& parts);
  [[nodiscard]] std::vector<const Tensor*> local_tensors() const;
  /// Calls `pass` for each local tensor, with its engine, its memory and its place in `flat`.
  template <class Pass>
  void over_local_tensors(const tensor::Buffer& flat, Pass pass);

  LocalModel& local_model_;
  const Model& model_;
  bool shares_;
  // Empty if the optimiser may have changed since the hash was taken.
  std::optional<std::uint64_t> optimizer_hash_;
  tensor::Pool memory_;
  std::unique_ptr<tensor::Engine> host_ = tensor::open_host()->engine();
};

}  // namespace fedring::trainer
