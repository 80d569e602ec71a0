// Lets a round begin before its model has arrived: each tensor is given to the user when the forward pass
// needs it. This class also records the order in which tensors are needed, and the uplink uses that order as
// their priorities. It runs on the user's thread.
//
// Tensors that arrive before the round has opened are provisional. If they turn out not to be the round's
// model, the batch must not count.
#pragma once

#include "trainer/model/model_port.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class Pull {
 public:
  /// At first the priorities follow the order of the user's tensors.
  Pull(LocalModel& local_model, ModelPort& port, Session& session);

  /// Tells the uplink the order in which the last round asked for tensors, if that order has changed.
  void share_order();

  void note_order(std::size_t index);
  /// Blocks until that tensor holds weights for `round`. Returns false instead if the protocol has handed a
  /// round over, or has exited.
  bool fetch(roles::Round round, std::size_t index, const Mailbox::Pause& pause);
  /// Writes the tensors that were not fetched, or were fetched from a model that has been withdrawn. Returns
  /// whether there are none of the latter.
  bool finish(const update::Model& model);
  /// The job has gone on to another round than the one that ran ahead.
  void abandon() { std::ranges::fill(fetched_, tensor::Buffer{}); }

 private:
  void write(std::size_t entry, const tensor::Buffer& model);

  const tensor::Layout& live_;
  ModelPort& port_;
  tensor::Engine& engine_;
  Session& session_;
  // From the user's index, for each live tensor that is not empty.
  std::map<std::size_t, std::size_t> entry_of_;

  std::vector<std::uint64_t> priorities_;  // By entry, as the uplink has them.
  std::vector<std::uint64_t> asked_;       // The same for this round, with 0 for not yet.
  std::uint64_t asked_count_ = 0;

  std::vector<tensor::Buffer> fetched_;  // By entry, the model that the tensor was fetched from.
};

}  // namespace fedring::trainer
