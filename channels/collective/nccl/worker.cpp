#include "channels/collective/nccl/worker.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::channels::nccl {
namespace {

constexpr Duration watch_period = std::chrono::milliseconds(100);
/// A healthy abort can take a second or two.
constexpr Duration least_abort_time = std::chrono::seconds(5);

}  // namespace

Worker::Worker(Loop& loop, const Nccl::Options& options)
    : abort_time_(std::max(options.patience, least_abort_time)),
      gpu_(options.gpu),
      lost_(options.lost),
      watchdog_(loop) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->loop = &loop;
  start_thread();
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

void Worker::start_thread() {
  shared_->tasks.emplace_front([gpu = gpu_] { gpu->adopt_thread(); }, nullptr);
  thread_ = std::thread([shared = shared_] { serve(*shared); });
  shared_->serving = thread_.get_id();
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
    ++shared.liveness.progress;
    lock.lock();
    if (shared.serving != std::this_thread::get_id()) {
      --shared.left_behind;
      return;
    }
    if (Done done = std::move(shared.tasks.front().second); done && shared.loop != nullptr)
      shared.loop->post([done = std::move(done), error] { done(error); });
    shared.tasks.pop_front();
    shared.changed.notify_all();
  }
}

// The watchdog counts its own ticks, so a process that was frozen as a whole is not taken for hung.
void Worker::watch() {
  std::unique_lock lock(shared_->mutex);
  const bool busy = !shared_->tasks.empty();
  const std::uint64_t progress = shared_->liveness.progress;
  stalled_for_ =
      busy && std::exchange(last_progress_, progress) == progress ? stalled_for_ + watch_period : Duration{};
  const bool aborting = shared_->liveness.aborts > shared_->left_behind;
  if (stalled_for_ < (aborting ? abort_time_ : std::max(abort_time_, Communicator::setup_time))) return;

  using enum Nccl::Loss::Kind;
  const Nccl::Loss loss{
      shared_->liveness.is_gpu_busy() ? gpu_hangs
      : aborting                      ? abort_hangs
                                      : call_hangs,
      fmt::format("{} has not returned in {} s", aborting ? "NCCL's abort" : "a call to NCCL",
                  std::exchange(stalled_for_, {}) / std::chrono::seconds(1))};
  if (loss.kind == abort_hangs) {
    ++shared_->left_behind;
    shared_->tasks.pop_front();  // The task's ring heard of the failure before the abort began.
    thread_.detach();
    start_thread();
  } else {
    given_up_ = true;
    watchdog_.cancel();
  }
  lock.unlock();
  lost_(loss);
}

}  // namespace fedring::channels::nccl
