#include "channels/runtime/loop.hpp"

#include <sched.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <csignal>
#include <optional>

namespace fedring::channels {

namespace asio = boost::asio;

Duration steady_time() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

Duration calendar_time() {
  return std::chrono::duration_cast<Duration>(std::chrono::system_clock::now().time_since_epoch());
}

Cores usable_cores() {
  cpu_set_t allowed{};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return Cores().set();  // The machine has more cores than a cpu_set_t holds.
  Cores cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &allowed);
  return cores;
}

struct Loop::Parts {
  explicit Parts(Loop& loop) : worker(loop) {}

  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{context.get_executor()};
  std::optional<asio::signal_set> signals;
  WorkerThread worker;
};

Loop::Loop() : parts_(std::make_unique<Parts>(*this)) {}

Loop::~Loop() = default;

void Loop::run() {
  parts_->context.run();
  parts_->context.restart();
}

void Loop::stop() { parts_->context.stop(); }

void Loop::post(Callback callback) { asio::post(parts_->context, std::move(callback)); }

void Loop::offload(Callback work, Callback done) { parts_->worker.offload(std::move(work), std::move(done)); }

void Loop::finish_offloaded() { parts_->worker.finish(); }

void Loop::on_termination(std::function<void(const char*)> callback) {
  asio::signal_set& signals = parts_->signals.emplace(parts_->context, SIGINT, SIGTERM);
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) signals.add(SIGHUP);  // Under nohup it stays ignored.
  signals.async_wait([callback = std::move(callback)](boost::system::error_code error, int signal) {
    if (error) return;
    if (signal == SIGINT) return callback("SIGINT");
    callback(signal == SIGTERM ? "SIGTERM" : "SIGHUP");
  });
}

asio::io_context& Loop::context() { return parts_->context; }

struct WorkerThread::Thread {
  asio::thread_pool pool{1};
};

WorkerThread::WorkerThread(Loop& loop) : loop_(loop) {}

WorkerThread::~WorkerThread() = default;

void WorkerThread::offload(Callback work, Callback done) {
  if (!thread_) thread_ = std::make_unique<Thread>();
  asio::post(thread_->pool,
             [&context = loop_.context(), work = std::move(work), done = std::move(done)]() mutable {
               try {
                 work();
               } catch (...) {
                 done = [error = std::current_exception()] { std::rethrow_exception(error); };
               }
               work = nullptr;  // The work's buffers go back to their pool before `done` asks for more.
               asio::post(context, std::move(done));
             });
}

void WorkerThread::finish() { thread_.reset(); }

struct ReadWatch::State {
  asio::posix::stream_descriptor descriptor;
};

ReadWatch::ReadWatch(Loop& loop, int descriptor)
    : state_(std::make_unique<State>(State{{loop.context(), descriptor}})) {}

ReadWatch::~ReadWatch() { state_->descriptor.release(); }

void ReadWatch::when_readable(Callback callback) {
  state_->descriptor.async_wait(
      asio::posix::descriptor_base::wait_read,
      waiting_.wrap([callback = std::move(callback)](boost::system::error_code) { callback(); }));
}

struct Timer::State {
  asio::steady_timer timer;
};

Timer::Timer(Loop& loop) : state_(std::make_unique<State>(State{asio::steady_timer(loop.context())})) {}

Timer::~Timer() = default;

void Timer::after(Duration delay, Callback callback) {
  state_->timer.expires_after(delay);
  waiting_.cancel();  // Asio cannot recall a wait that has just ended.
  state_->timer.async_wait(
      waiting_.wrap([callback = std::move(callback)](boost::system::error_code) { callback(); }));
}

void Timer::every(Duration period, Callback callback) {
  after(period, [this, period, callback = std::move(callback)] {
    every(period, callback);
    callback();
  });
}

void Timer::cancel() {
  waiting_.cancel();
  state_->timer.cancel();
}

}  // namespace fedring::channels
