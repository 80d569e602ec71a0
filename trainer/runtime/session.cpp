#include "trainer/runtime/session.hpp"

#include <cassert>
#include <cstdlib>

#include "diagnostics/log.hpp"

namespace fedring::trainer {
namespace {

[[noreturn]] void end_process(const std::string& cause) {
  log::warning("{}; ending the process, which can join again when it is restarted", cause);
  std::_Exit(status_failed);
}

}  // namespace

std::string Session::start(const Setup& setup, const LocalModel& model, const LocalTables* local_tables,
                           InitialState initial) {
  const std::scoped_lock lock(starting_);
  assert(!thread_.joinable());
  if (left_) return {};
  if (initial.group != nullptr) time_to_notice_ = setup.job.failure_timeout;
  driver_ = std::make_unique<Driver>(loop_, setup, model, local_tables, std::move(initial), mailbox_);
  std::string address = driver_->address();
  thread_ = std::jthread([this] { run(); });
  return address;
}

void Session::connect_ranks(const job::Address& first) {
  loop_.post([this, first] { driver_->connect_ranks(first); });
}

Session::~Session() {
  leave(std::uncaught_exceptions() > 0 ? "its training loop threw an exception" : "its program ended");
}

void Session::send(roles::trainer::Input input) {
  loop_.post([this, input = std::move(input)] { driver_->feed(input); });
}

void Session::commit(const roles::BaseVersion& base_version, uplink::StateKeeper::Parts state,
                     roles::trainer::Trained trained) {
  loop_.post([this, base_version, state = std::move(state), trained = std::move(trained)] {
    driver_->keeper().save(base_version, state, trained);
  });
}

void Session::begin_sum(roles::SumRequest sum) {
  loop_.post([this, sum = std::move(sum)] { driver_->begin_sum(sum); });
}

void Session::after(const tensor::Marker& marker, channels::Callback callback) {
  if (!marker) return loop_.post(std::move(callback));
  loop_.post([this, marker, callback = std::move(callback)] {
    loop_.offload([marker] { marker->wait(); }, callback);
  });
}

void Session::set_priorities(std::vector<std::uint64_t> priorities) {
  loop_.post([this, priorities = std::move(priorities)] { driver_->uplink().set_priorities(priorities); });
}

void Session::leave(const std::string& cause) {
  const std::scoped_lock lock(starting_);
  left_ = true;
  if (!thread_.joinable()) return mailbox_.put(roles::Exit{roles::Exit::Outcome::stopped, cause});
  send(roles::Stop{cause});
  mailbox_.await_exit();
}

void Session::run() {
  roles::Exit exit;
  try {
    loop_.run();
    exit = driver_->exit().value();
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    exit = {bad_input ? roles::Exit::Outcome::bad_input : roles::Exit::Outcome::failed, error.what()};
    driver_->feed(roles::Stop{error.what()});
  }
  loop_.finish_offloaded();
  driver_.reset();  // The loop never runs again, so no posted callback can reach the driver.
  // The user's thread may be stuck behind the same GPU, and an orderly exit would be too.
  if (exit.is_stuck) end_process(exit.cause);
  mailbox_.put(exit);
  // The user's thread may be in a collective with a rank that will never come.
  if (exit.outcome == roles::Exit::Outcome::failed && time_to_notice_ &&
      !mailbox_.await_notice(*time_to_notice_))
    end_process(exit.cause);
}

}  // namespace fedring::trainer
