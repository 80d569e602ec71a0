// Makes the commit of a round that is one step. Such a commit has gradients in place of the parameters'
// deltas. In a ring of one, each tensor is handed to the uplink as soon as it is packed. It runs on the
// user's thread.
//
// A gradient that has been sent comes back to the other trainers as provisional weights, so it cannot be
// taken back cheaply. The first round therefore sends only at its end, and so does every round of a program
// that has once revised a gradient, as clipping does.
#pragma once

#include "trainer/model/packer.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class Push {
 public:
  /// Throws InputError if the model has no gradient to push.
  Push(LocalModel& local_model, Packer& packer, Session& session);

  /// Begins a gradient, which replaces any that was begun before.
  void begin(const roles::trainer::Train& work, std::uint64_t samples);
  /// Packs that tensor's gradient.
  void add(std::size_t index);
  /// Whether a tensor was added twice. What has been sent is then out of date.
  [[nodiscard]] bool outdated() const { return outdated_; }
  /// Packs the other gradients.
  void finish_gradients();
  /// Adds the deltas of the model's buffers since `start`, and returns the whole commit.
  Packer::Delta finish(const tensor::Buffer& start);

 private:
  void pack(std::size_t index);
  void hand_over(std::size_t entry);

  LocalModel& local_model_;
  Packer& packer_;
  Session& session_;
  // For each parameter, by its index among the user's tensors.
  std::map<std::size_t, std::size_t> entry_of_;

  roles::trainer::Ticket ticket_;
  bool revises_ = false;

  std::vector<bool> packed_;
  bool outdated_ = false;
  Packer::Delta delta_;
  tensor::Buffer wire_;  // The commit as it is sent. Usually this is `delta_.data` itself.
  std::shared_ptr<uplink::Outgoing> outgoing_;
};

}  // namespace fedring::trainer
