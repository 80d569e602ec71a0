#include "trainer/runtime/mailbox.hpp"

#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {

using namespace roles::trainer;

void Mailbox::put(const Train& train) {
  const std::scoped_lock lock(mutex_);
  rounds_.put(train);
  answer_.reset();
  arriving_ = {};
  changed_.notify_all();
}

void Mailbox::answer(Answer given) {
  const std::scoped_lock lock(mutex_);
  answer_ = std::move(given);
  changed_.notify_all();
}

void Mailbox::put(const Abandon& /*abandon*/) {
  const std::scoped_lock lock(mutex_);
  rounds_.abandon();
  changed_.notify_all();
}

void Mailbox::put(const roles::RunConfig& config) {
  const std::scoped_lock lock(mutex_);
  config_ = std::make_shared<const roles::RunConfig>(config);
  changed_.notify_all();
}

void Mailbox::put(const roles::SumReply& reply) {
  const std::scoped_lock lock(mutex_);
  sum_ = reply;
  changed_.notify_all();
}

void Mailbox::put(const roles::Exit& exit) {
  const std::scoped_lock lock(mutex_);
  exit_ = exit;
  changed_.notify_all();
}

void Mailbox::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

void Mailbox::begin_model(roles::Round round, const tensor::Buffer& live, std::size_t tensors) {
  const std::scoped_lock lock(mutex_);
  arriving_ = {round, live};
  arrived_.assign(tensors, false);
}

void Mailbox::note_arrival(std::size_t entry) {
  const std::scoped_lock lock(mutex_);
  assert(entry < arrived_.size());
  arrived_[entry] = true;
  changed_.notify_all();
}

bool Mailbox::over() {
  if (!exit_) return false;
  is_exit_noticed_ = true;
  changed_.notify_all();
  if (exit_->outcome == roles::Exit::Outcome::bad_input) throw InputError(exit_->cause);
  if (exit_->outcome == roles::Exit::Outcome::failed) throw RunError(exit_->cause);
  return true;
}

std::unique_lock<std::mutex> Mailbox::await(const std::function<bool()>& condition, const Pause& pause) {
  constexpr std::chrono::milliseconds between_pauses(50);
  for (is_awaited_ = true;; pause()) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, between_pauses, [&] { return !tasks_.empty() || condition(); })) continue;
    if (tasks_.empty()) {
      is_awaited_ = false;
      return lock;
    }
    const auto tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const std::function<void()>& task : tasks) task();
  }
}

std::optional<Train> Mailbox::await_round(const Pause& pause, const IsExpected& is_expected) {
  const auto lock = await([&] { return rounds_.waiting() || exit_; }, pause);
  if (over() || (is_expected && !is_expected(rounds_.waiting().value()))) return std::nullopt;
  return rounds_.take();
}

std::optional<Arriving> Mailbox::await_tensor(roles::Round round, std::size_t entry, const Pause& pause) {
  const auto lock = await(
      [&] { return rounds_.waiting() || exit_ || (arriving_.round == round && arrived_[entry]); }, pause);
  if (over() || rounds_.waiting()) return std::nullopt;
  return arriving_;
}

Mailbox::Answer Mailbox::await_answer(Ticket ticket, const Pause& pause) {
  const auto lock = await([&] { return answer_ || !rounds_.is_wanted(ticket) || exit_; }, pause);
  if (over() || !rounds_.is_wanted(ticket)) return {};
  return std::exchange(answer_, std::nullopt).value();
}

std::shared_ptr<const roles::RunConfig> Mailbox::await_config(roles::RunId run, const Pause& pause) {
  const auto has_come = [&] { return config_ && config_->run == run; };
  const auto lock = await([&] { return has_come() || exit_; }, pause);
  return has_come() || !over() ? config_ : nullptr;
}

std::optional<roles::SumReply> Mailbox::await_sum(const Pause& pause) {
  const auto lock = await([&] { return sum_ || exit_; }, pause);
  return sum_ || !over() ? std::exchange(sum_, std::nullopt) : std::nullopt;
}

bool Mailbox::wanted(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  return !over() && rounds_.is_wanted(ticket);
}

bool Mailbox::expects(const IsExpected& is_expected) {
  const std::scoped_lock lock(mutex_);
  const std::optional<Train>& waiting = rounds_.waiting();
  return !over() && (!waiting || is_expected(*waiting));
}

void Mailbox::put_back(Train train) {
  const std::scoped_lock lock(mutex_);
  rounds_.put_back(std::move(train));
}

bool Mailbox::has_ended(roles::Exit::Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  return exit_ && exit_->outcome == outcome;
}

void Mailbox::await_exit() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return exit_.has_value(); });
  is_exit_noticed_ = true;
  changed_.notify_all();
}

bool Mailbox::await_notice(roles::Duration patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return is_exit_noticed_; });
}

}  // namespace fedring::trainer
