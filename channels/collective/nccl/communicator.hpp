// One view's non-blocking NCCL communicator, with a stream of its own. Its calls return when their work is
// done on the GPU. They poll, so that a deadline or `cancel` ends them; they then abort the communicator and
// throw RunError. One thread at a time makes all calls but `cancel`.
#pragma once

#include <atomic>
#include <mutex>

#include "channels/collective/nccl/library.hpp"
#include "channels/collective/reduction.hpp"
#include "channels/collective/shuffle.hpp"
#include "channels/runtime/loop.hpp"

namespace fedring::channels::nccl {

/// What a watchdog on another thread can see of this one.
class Liveness {
 public:
  std::atomic<std::uint64_t> beats = 0;
  std::atomic<int> aborts = 0;  ///< That have begun and not returned.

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
  /// Starting and connecting take NCCL long on a large machine, however short the job's patience is.
  static constexpr Duration setup_time = std::chrono::seconds(60);

  struct Failure {
    std::string cause;
    bool is_unconnected = false;  ///< It has waited `setup_time` for its connections.
  };

  Communicator(std::shared_ptr<tensor::Device> gpu, Duration patience, std::shared_ptr<Liveness> liveness)
      : gpu_(std::move(gpu)), patience_(patience), liveness_(std::move(liveness)) {}

  /// As text.
  static std::string make_id();

  /// An abort may wait until the other members abort too, so they must hear of a failure before it. `failed`
  /// is called at most once, and must be set before the first call.
  void on_failure(std::function<void(const Failure&)> failed) { failed_ = std::move(failed); }

  void connect(const std::string& id, std::size_t size, std::size_t rank);
  void allreduce(const Reduction& reduction);
  void broadcast(const tensor::Buffer& buffer, std::size_t source);
  /// The parcels pass through the GPU a piece at a time, so they may be larger than its memory.
  void all_to_all(const Shuffle& shuffle, std::size_t rank);
  /// Returns once the GPU has let go of all buffers. It is the only way that a communicator ends, since a
  /// graceful one waits for the other members.
  void abort();

  void cancel() { cancelled_ = true; }

  /// For comparing with NCCL alone.
  [[nodiscard]] ncclComm_t handle() const { return communicator_; }
  tensor::Engine& engine() { return *engine_; }

 private:
  tensor::Buffer own_term(const Reduction& reduction, const tensor::Buffer& room, Dtype dtype);
  /// Sees a call through: NCCL may still be queueing it when it returns, and the GPU runs it later still.
  void complete(ncclResult_t result, std::size_t bytes);
  void await_acceptance(ncclResult_t result);
  /// Returns false once `time` is over.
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
