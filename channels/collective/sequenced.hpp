// The base of every back end: operations run one after the other, and one failure ends them all.
#pragma once

#include <deque>

#include "channels/collective/collective.hpp"

namespace fedring::channels {

/// A subclass must call `cancel` in its destructor.
class Sequenced : public Collective {
 public:
  Sequenced(Sequenced&&) = delete;

  void cancel() final { fail(rank_, "cancelled"); }

 protected:
  using Next = std::function<void(const Outcome&)>;

  Sequenced(Loop& loop, std::size_t rank) : loop_(loop), rank_(rank) {}

  /// Queues an operation, and calls `start` when the earlier ones are over. `start` must lead to `finish` or
  /// `fail`, at once or later.
  Handle enqueue(Callback start);
  /// Queues an operation that another collective with the same ranks carries out.
  Handle delegate(std::function<Handle()> start);
  void finish(Outcome outcome = {});
  void fail(std::size_t peer, const std::string& cause);
  /// Called once, on failure, to drop what is under way.
  virtual void stop() = 0;

  /// Calls `next` when another collective's operation is over, or fails if that operation fails. If the other
  /// collective has only some of the members, `ranks` maps its ranks to this collective's.
  void after(const Handle& handle, Next next, std::span<const std::size_t> ranks = {});
  /// The callback, made to do nothing once this collective has failed or is gone.
  [[nodiscard]] Callback unless_failed(Callback callback) const { return healthy_.wrap(std::move(callback)); }

  [[nodiscard]] bool failed() const { return failure_.has_value(); }
  [[nodiscard]] bool is_idle() const { return queue_.empty() && !failed(); }
  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] std::size_t rank() const { return rank_; }

 private:
  struct Operation {
    Callback start;  // Null once the operation has started.
    Handle handle;
  };

  void start_next();

  Loop& loop_;
  std::size_t rank_;
  std::deque<Operation> queue_;
  bool starting_ = false;
  std::optional<Outcome::Failure> failure_;
  CancellationGuard healthy_;
};

}  // namespace fedring::channels
