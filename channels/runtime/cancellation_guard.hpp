// Keeps a callback from reaching an object that has been destroyed, or that no longer wants the result.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace fedring::channels {

class CancellationGuard {
 public:
  CancellationGuard() = default;
  CancellationGuard(CancellationGuard&&) = delete;
  ~CancellationGuard() { cancel(); }  // Another thread's callback may be keeping the generation alive.

  /// The returned callback does nothing once this guard has been cancelled or destroyed. Any thread may wrap.
  template <class Function>
  [[nodiscard]] auto wrap(Function function) const {
    return [current = std::weak_ptr(generation_), own = generation_->load(),
            function = std::move(function)]<class... Arguments>(Arguments&&... arguments) {
      if (const auto generation = current.lock(); generation && *generation == own)
        function(std::forward<Arguments>(arguments)...);
    };
  }

  /// Cancels the callbacks that have been wrapped so far. Callbacks that are wrapped later still work.
  void cancel() { ++*generation_; }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> generation_ = std::make_shared<std::atomic<std::uint64_t>>();
};

}  // namespace fedring::channels
