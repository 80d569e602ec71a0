// Gives the job's frozen tensors to the members of a ring that lack them. The members compare digests first,
// so nothing more travels if all have the same tensors. Otherwise the tensors travel a window at a time, and
// only the members with another digest store them.
#pragma once

#include "channels/collective/continuations.hpp"
#include "uplink/frozen_store.hpp"

namespace fedring::trainer {

/// It lives on the protocol's thread, and never calls back after it has been destroyed.
class FrozenBroadcast {
 public:
  /// `bytes` is the size of the frozen layout. `collective` and `store` must outlive this object, and
  /// `continuations` must end together with it.
  FrozenBroadcast(channels::Collective& collective, std::size_t rank, uplink::FrozenStore& store,
                  std::uint64_t bytes, const channels::Continuations& continuations)
      : collective_(collective), rank_(rank), store_(store), bytes_(bytes), continuations_(continuations) {}

  /// Calls back once this member has the frozen tensors of the member with the rank `owner`.
  void run(std::size_t owner, const channels::Callback& done);

 private:
  void choose_source(std::size_t owner);
  void begin_window(std::uint64_t offset);
  void move_window(std::uint64_t offset, const tensor::Buffer& window);

  channels::Collective& collective_;
  std::size_t rank_;
  uplink::FrozenStore& store_;
  std::uint64_t bytes_;
  const channels::Continuations& continuations_;

  std::size_t source_ = 0;
  std::uint64_t digest_ = 0;  // The owner's.
  channels::Callback done_;
  tensor::Pool windows_;
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
