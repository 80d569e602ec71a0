// Lets a round begin before its model has arrived: each tensor is given to the user when the forward pass
// needs it. This class also records the order in which tensors are needed, and the uplink uses that order as
// their priorities. It runs on the user's thread.
//
// Tensors that arrive before the round has opened are provisional. If they turn out not to be the round's
// model, the batch must not count.
#pragma once

#include "trainer/model/packer.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class Pull {
 public:
  /// At first the priorities follow the order of the user's tensors.
  Pull(LocalModel& local_model, Session& session);

  /// Tells the uplink the order in which the last round asked for tensors, if that order has changed.
  void share_order();

  /// Begins a round that runs ahead. None of the user's tensors holds the round's model yet.
  void begin(roles::Round round);
  void note_order(std::size_t index);
  /// Blocks until that tensor is unpacked. Returns false instead if the protocol has handed a round over, or
  /// has exited.
  bool fetch(std::size_t index, const Mailbox::Pause& pause);
  /// Unpacks the remaining tensors. Returns whether the tensors that were fetched early belong to
  /// `work.model`.
  bool finish(const roles::trainer::Train& work);

 private:
  void unpack(std::size_t entry, const tensor::Buffer& model);

  LocalModel& local_model_;
  Session& session_;
  // From the user's index, for each live tensor that is not empty.
  std::map<std::size_t, std::size_t> entry_of_;

  std::vector<std::uint64_t> priorities_;  // By entry, as the uplink has them.
  std::vector<std::uint64_t> asked_;       // The same for this round, with 0 for not yet.
  std::uint64_t asked_count_ = 0;

  roles::Round round_;
  std::vector<tensor::Buffer> fetched_;  // By entry, the model that the tensor was fetched from.
};

}  // namespace fedring::trainer
