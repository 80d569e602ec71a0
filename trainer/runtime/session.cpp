#include "trainer/runtime/session.hpp"

#include <cassert>
#include <cstdlib>

#include "diagnostics/log.hpp"

namespace fedring::trainer {

void Session::start(const Setup& setup, const LocalModel& model, const LocalTables* local_tables,
                    InitialState initial) {
  const std::scoped_lock lock(starting_);
  assert(!thread_.joinable());
  if (left_) return;
  driver_ = std::make_unique<Driver>(loop_, setup, model, local_tables, std::move(initial), mailbox_);
  thread_ = std::jthread([this] { run(); });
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
  if (exit.is_stuck) {
    log::warning("{}; ending the process, which can join again when it is restarted", exit.cause);
    std::_Exit(status_failed);
  }
  mailbox_.put(exit);
}

}  // namespace fedring::trainer
