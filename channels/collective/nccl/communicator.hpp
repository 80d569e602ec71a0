// One view's non-blocking NCCL communicator, with a CUDA stream of its own. Its calls return when their work
// is done on the GPU. They poll, so that a deadline or `cancel` can end them; a call that ends so aborts the
// communicator and throws RunError. Any thread may call `cancel`. Only one thread at a time may make the
// other calls.
#pragma once

#include <atomic>
#include <mutex>

#include "channels/collective/nccl/library.hpp"
#include "channels/collective/reduction.hpp"
#include "channels/collective/shuffle.hpp"
#include "channels/runtime/loop.hpp"

namespace fedring::channels::nccl {

/// What a watchdog on another thread can see of the thread that calls NCCL.
class Liveness {
 public:
  /// Grows whenever the thread polls or finishes a task.
  std::atomic<std::uint64_t> progress = 0;
  std::atomic<int> aborts = 0;  ///< The aborts that have begun and not returned.

  void note_work(tensor::Marker end) {
    const std::scoped_lock lock(mutex_);
    last_work_ = std::move(end);
  }
  [[nodiscard]] bool is_gpu_busy() {
    const std::scoped_lock lock(mutex_);
    return last_work_ && !last_work_->passed();
  }

 private:
  std::mutex mutex_;
  tensor::Marker last_work_;
};

class Communicator {
 public:
  /// NCCL takes long to start and connect on a large machine, however short the job's patience is.
  static constexpr Duration setup_time = std::chrono::seconds(60);

  struct Failure {
    std::string cause;
    bool is_unconnected = false;  ///< NCCL did not connect within `setup_time`.
  };

  Communicator(std::shared_ptr<tensor::Device> gpu, Duration patience, std::shared_ptr<Liveness> liveness)
      : gpu_(std::move(gpu)), patience_(patience), liveness_(std::move(liveness)) {}

  /// A new communicator's unique id, in hexadecimal.
  static std::string make_id();

  /// An abort may wait until the other members abort too, so they must hear of a failure before this member
  /// aborts. `failed` is called at most once, just before the abort. It must be set before any other call.
  void on_failure(std::function<void(const Failure&)> failed) { failed_ = std::move(failed); }

  void connect(const std::string& id, std::size_t size, std::size_t rank);
  void allreduce(const Reduction& reduction);
  void broadcast(const tensor::Buffer& buffer, std::size_t source);
  /// The parcels pass through the GPU a piece at a time, so they may be larger than the GPU's memory.
  void all_to_all(const Shuffle& shuffle, std::size_t rank);
  /// Returns once the GPU has let go of all buffers. A communicator always ends by an abort, since a graceful
  /// end waits for the other members.
  void abort();

  void cancel() { cancelled_ = true; }

  /// For comparing with NCCL alone.
  [[nodiscard]] ncclComm_t handle() const { return communicator_; }
  tensor::Engine& engine() { return *engine_; }

 private:
  tensor::Buffer own_term(const Reduction& reduction, const tensor::Buffer& room, Dtype dtype);
  /// Waits for the end of a call that gave `result`. NCCL may still be queueing the work when the call
  /// returns, and the GPU runs the work later still.
  void complete(ncclResult_t result, std::size_t bytes);
  void await_acceptance(ncclResult_t result);
  /// Polls until `done` says so. Returns false if `time` runs out first.
  bool poll(Duration time, const std::function<bool(ncclResult_t state)>& done);
  void require_open();
  [[noreturn]] void give_up(const std::string& cause, bool is_unconnected = false);

  const Library& nccl_ = Library::get();
  std::shared_ptr<tensor::Device> gpu_;
  Duration patience_;
  std::shared_ptr<Liveness> liveness_;
  std::function<void(const Failure&)> failed_;
  std::atomic<bool> cancelled_ = false;
  std::unique_ptr<tensor::Engine> engine_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace fedring::channels::nccl
