// Operations that all members of one view make together. Each back end implements this interface.
//
// No call blocks. All members make the same calls in the same order, and the operations run in that order. An
// input is never written to, so after a failure the operation can be made again in the next view; outputs are
// then undefined. One failure fails every later operation, as a view's collective is never repaired. A member
// need not notice a broken link or a death; it then waits until it is cancelled. Buffers on a GPU are ready
// for any stream once their operation is over.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "channels/collective/reduction.hpp"
#include "channels/collective/shuffle.hpp"
#include "channels/runtime/loop.hpp"

namespace fedring::channels {

struct Outcome {
  struct Failure {
    std::size_t peer = 0;  ///< The rank at the other end of the failed link, or this member's if cancelled.
    std::string cause;
  };

  std::optional<Failure> failure;
  std::vector<std::string> records;  ///< From `exchange`, by rank.
};

/// An operation that is under way or over. Copies share it.
class Handle {
 public:
  explicit Handle(Loop& loop);

  [[nodiscard]] bool finished() const;
  /// Calls back on the loop once the operation is over, even if the collective is gone by then.
  void then(std::function<void(const Outcome&)> callback) const;
  /// A back end calls this once, when the operation is over.
  void finish(Outcome outcome) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Collective {
 public:
  /// Destroying a collective cancels it.
  virtual ~Collective() = default;

  /// Every member gets the same bits, which depend on the ranks and inputs alone.
  virtual Handle allreduce(const Reduction& reduction) = 0;
  /// Reads `buffer` at `source` and fills it everywhere else.
  virtual Handle broadcast(const tensor::Buffer& buffer, std::size_t source) = 0;
  /// Fills the parcels that come to this member.
  virtual Handle all_to_all(const Shuffle& shuffle) = 0;
  /// Gives every member every member's small record. It is also a barrier.
  virtual Handle exchange(std::string record) = 0;
  /// Fails what is under way, without waiting for any peer.
  virtual void cancel() = 0;
  /// Gives an NCCL communicator the id that one member made for it. Operations on the GPU wait for this.
  virtual void set_nccl_id(const std::string& /*id*/) {}
};

}  // namespace fedring::channels
