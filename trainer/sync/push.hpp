// Makes the commit of a round that is one step. Such a commit has gradients in place of the parameters'
// deltas. In a ring of one, each tensor is handed to the uplink as soon as it is packed. It runs on the
// user's thread.
//
// A gradient that has been sent comes back to the other trainers as provisional weights, so it cannot be
// taken back cheaply. The first round therefore sends only at its end, and so does every round of a program
// that has once revised a gradient, as clipping does.
#pragma once

#include "trainer/model/model_port.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class Push {
 public:
  /// Throws InputError if the model has no gradient to push.
  Push(LocalModel& local_model, ModelPort& port, Session& session);

  /// Keeps the model's buffers, whose deltas go with the gradient. Nothing needs the rest of the model again.
  void begin_round(const update::Model& model);
  /// Begins a gradient, which replaces any that was begun before.
  void begin(const roles::trainer::Train& work, std::uint64_t samples);
  /// Packs that tensor's gradient.
  void add(std::size_t index);
  /// Whether a tensor was added twice. What has been sent is then out of date.
  [[nodiscard]] bool outdated() const { return outdated_; }
  /// Packs the other gradients.
  void finish_gradients();
  /// Adds the deltas of the model's buffers, and returns the values of the whole commit.
  std::pair<tensor::Buffer, NonFinite> finish();
  /// Frees a gradient that will not be committed.
  void drop();

 private:
  void pack(std::size_t index);
  void hand_over(std::uint64_t offset, std::uint64_t bytes);

  LocalModel& local_model_;
  const tensor::Layout& live_ = local_model_.formats.model.live;
  ModelPort& port_;
  Session& session_;
  // For each parameter, by its index among the user's tensors.
  std::map<std::size_t, std::size_t> entry_of_;

  std::vector<std::pair<tensor::Section, tensor::Buffer>> first_buffers_;  // As the round began.
  roles::trainer::Ticket ticket_;
  bool revises_ = false;

  std::vector<bool> packed_;
  bool outdated_ = false;
  tensor::Buffer values_;
  NonFinite non_finite_;
  std::shared_ptr<update::Filling> filling_;  // Null unless the commit is sent as it is made.
};

}  // namespace fedring::trainer
