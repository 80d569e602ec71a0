// The user's model as a member of a job. It runs on the user's thread, and copies between the user's tensors
// and the library's buffers, so that neither thread ever touches memory that the other may be using.
#pragma once

#include <optional>

#include "tensor/layout.hpp"
#include "trainer/run.hpp"
#include "trainer/session.hpp"

namespace fedring::trainer {

class Replica {
 public:
  /// Throws InputError if the model's tensors are unfit.
  Replica(Model model, const Setup& setup);

  /// Commits the round under way, if there is one, and waits for the next. False when the job is over.
  bool next_round();

  bool count_batch(std::uint64_t samples);
  void report(const std::string& name, double value);
  bool wanted();
  void leave(const std::string& cause) { session_.leave(cause); }

  [[nodiscard]] roles::Round round() const { return work_.value().basis.round; }
  [[nodiscard]] const job::TrainerId& id() const { return id_; }

 private:
  using Part = std::span<float> Tensor::*;

  /// Calls `visit(tensor, its place in flat)` for each tensor.
  template <class Visit>
  void for_each_tensor(const tensor::Buffer& flat, Visit visit) const;
  tensor::Buffer pack(Part part);
  void unpack(const tensor::Buffer& flat, Part part) const;

  roles::trainer::OptimizerState save_optimizer();
  void begin(const roles::trainer::Train& work);
  void commit(const roles::trainer::Train& work);

  job::TrainerId id_;
  bool syncs_gradients_;
  Model model_;
  tensor::Layout layout_;  // The model's tensors are in its order.
  tensor::Pool pool_;
  std::optional<std::uint64_t> optimizer_hash_;  // Unless the optimiser has moved on since it was saved.
  std::optional<roles::trainer::Train> work_;
  roles::Report report_;
  Session session_;
};

}  // namespace fedring::trainer
