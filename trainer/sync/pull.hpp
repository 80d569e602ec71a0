// Lets a round begin before its model is here: each tensor is given to the user when the forward pass comes
// to it. It also learns the order of that, by which the slices then travel. It runs on the user's thread.
//
// What is here that early is provisional. If it turns out not to be the round's model, the batch must not
// count.
#pragma once

#include "trainer/model/packer.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class Pull {
 public:
  /// At first the tensors are ranked as the user lists them.
  Pull(LocalModel& local_model, Session& session);

  /// Tells the uplink the order in which the last round asked for tensors, if it is a new one.
  void share_order();

  /// None of the user's tensors holds the round's model yet.
  void begin(roles::Round round);
  void note_order(std::size_t index);
  /// Blocks until that tensor is in place. Returns false if it is not, as the protocol has other news.
  bool fetch(std::size_t index, const Mailbox::Pause& pause);
  /// Puts the rest in place. Returns whether what was fetched is of this model.
  bool finish(const roles::trainer::Train& work);

 private:
  void unpack(std::size_t entry, const tensor::Buffer& model);

  LocalModel& local_model_;
  Session& session_;
  std::map<std::size_t, std::size_t> entry_of_;  // For each live tensor that is not empty.

  std::vector<std::uint64_t> priorities_;  // By entry, as the uplink has them.
  std::vector<std::uint64_t> asked_;       // The same for this round, with 0 for not yet.
  std::uint64_t asked_count_ = 0;

  roles::Round round_;
  std::vector<tensor::Buffer> fetched_;  // By entry, the model that it came from.
};

}  // namespace fedring::trainer
