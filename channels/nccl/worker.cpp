#include "channels/nccl/worker.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::channels::nccl {
namespace {

constexpr Duration watch_period = std::chrono::milliseconds(100);
/// A healthy abort can take a second or two.
constexpr Duration least_abort_time = std::chrono::seconds(5);

}  // namespace

Worker::Worker(Loop& loop, const Nccl::Options& options)
    : abort_time_(std::max(options.patience, least_abort_time)), lost_(options.lost), watchdog_(loop) {
  shared_->loop = &loop;
  run([gpu = options.gpu] { gpu->adopt_thread(); }, nullptr);
  thread_ = std::thread([shared = shared_] { serve(*shared); });
  watchdog_.every(watch_period, [this] { watch(); });
}

Worker::~Worker() {
  std::unique_lock lock(shared_->mutex);
  shared_->loop = nullptr;
  shared_->changed.notify_all();
  const bool idle =
      !given_up_ && shared_->changed.wait_for(lock, abort_time_, [this] { return shared_->tasks.empty(); });
  lock.unlock();
  idle ? thread_.join() : thread_.detach();
}

void Worker::run(Callback task, Done done) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->tasks.emplace_back(std::move(task), std::move(done));
  shared_->changed.notify_all();
}

std::function<void(Callback)> Worker::poster() const {
  return [shared = shared_](Callback callback) {
    const std::scoped_lock lock(shared->mutex);
    if (shared->loop != nullptr) shared->loop->post(std::move(callback));
  };
}

void Worker::serve(Shared& shared) {
  std::unique_lock lock(shared.mutex);
  while (true) {
    shared.changed.wait(lock, [&] { return !shared.tasks.empty() || shared.loop == nullptr; });
    if (shared.tasks.empty()) return;
    Callback task = std::move(shared.tasks.front().first);
    lock.unlock();
    std::optional<std::string> error;
    try {
      task();
    } catch (const std::exception& thrown) {
      error = thrown.what();
    }
    task = nullptr;
    ++shared.pulse.beats;
    lock.lock();
    if (Done done = std::move(shared.tasks.front().second); done && shared.loop != nullptr)
      shared.loop->post([done = std::move(done), error] { done(error); });
    shared.tasks.pop_front();
    shared.changed.notify_all();
  }
}

// It counts its own turns rather than the time, so a process that was frozen as a whole is not taken for
// hung.
void Worker::watch() {
  std::unique_lock lock(shared_->mutex);
  const bool busy = !shared_->tasks.empty();
  lock.unlock();
  const std::uint64_t beats = shared_->pulse.beats;
  still_for_ = busy && std::exchange(last_beats_, beats) == beats ? still_for_ + watch_period : Duration{};
  const bool aborting = shared_->pulse.aborting;
  if (still_for_ < (aborting ? abort_time_ : std::max(abort_time_, Communicator::setup_time))) return;
  given_up_ = true;
  watchdog_.cancel();
  lost_({shared_->pulse.is_gpu_busy() ? Nccl::Loss::Kind::gpu_hangs : Nccl::Loss::Kind::call_hangs,
         fmt::format("{} has not returned in {} s", aborting ? "NCCL's abort" : "a call to NCCL",
                     still_for_ / std::chrono::seconds(1))});
}

}  // namespace fedring::channels::nccl
