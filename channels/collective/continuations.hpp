// Goes on from a collective's operations, and sends every failure to one handler. Nothing is called back once
// this object is destroyed.
#pragma once

#include "channels/collective/collective.hpp"
#include "diagnostics/error.hpp"

namespace fedring::channels {

class Continuations {
 public:
  using OnFailure = std::function<void(const Outcome::Failure&)>;

  Continuations(std::size_t rank, OnFailure on_failure) : rank_(rank), on_failure_(std::move(on_failure)) {}

  /// Calls `next` once the operation has succeeded. If `next` throws ProtocolError, that is a failure too.
  void after(const Handle& handle, std::function<void(const Outcome&)> next) const {
    handle.then(alive_.wrap([this, next = std::move(next)](const Outcome& outcome) {
      try {
        outcome.failure ? fail(*outcome.failure) : next(outcome);
      } catch (const ProtocolError& error) {
        fail({rank_, error.what()});
      }
    }));
  }

  void fail(const Outcome::Failure& failure) const { on_failure_(failure); }

 private:
  std::size_t rank_;
  OnFailure on_failure_;
  CancellationGuard alive_;
};

}  // namespace fedring::channels
