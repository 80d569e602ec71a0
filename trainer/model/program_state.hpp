// What a training program has beside the model: the optimiser's state, which its ring may share, its own
// state, and its local tensors. This class takes copies of those and puts them back. It runs on the user's
// thread.
#pragma once

#include "roles/trainer/io.hpp"
#include "trainer/model/packer.hpp"

namespace fedring::trainer {

class ProgramState {
 public:
  struct Copy {
    roles::trainer::OptimizerState shared;
    std::vector<tensor::Buffer> parts;  ///< For the site's disk. None if the program has no state.
  };

  /// With `shares`, ring-mates may take the optimiser's state. Throws InputError if a callback lacks its
  /// pair.
  ProgramState(LocalModel& local_model, const Model& model, bool shares);

  /// `stamp` says how far the state has come, and gains its hash and its size.
  Copy copy(roles::StateStamp stamp);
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
  std::optional<std::uint64_t> optimizer_hash_;  // Unless the optimiser has moved on since it was copied.
  tensor::Pool memory_;
  std::unique_ptr<tensor::Engine> host_ = tensor::open_host()->engine();
};

}  // namespace fedring::trainer
