#include "trainer/api/current_round.hpp"

#include <thread>
#include <utility>

namespace fedring::trainer {

bool CurrentRound::await_next() {
  work_ = group_ != nullptr ? await_with_group() : session_.mailbox().await_round(pause());
  if (work_) number_ = work_->base_version.round;
  return work_.has_value();
}

// The ring starts a round at all ranks. But a rank may come to look only when a later round has replaced that
// one. The other ranks are then about to get the later round too.
std::optional<roles::trainer::Train> CurrentRound::await_with_group() {
  Mailbox& mailbox = session_.mailbox();
  for (;; std::this_thread::sleep_for(roles::tick_period)) {
    std::optional<roles::trainer::Train> work = mailbox.await_round(pause());
    if (!work && !mailbox.has_ended(roles::Exit::Outcome::done))
      return std::nullopt;  // Only this rank has left.
    const Group::Agreement agreement = group_->compare(work ? work->base_version : roles::BaseVersion{});
    if (agreement == Group::Agreement::job_is_done) return std::nullopt;
    if (agreement == Group::Agreement::same_round) return work;
    mailbox.put_back(std::move(work).value());
  }
}

void CurrentRound::run_ahead() {
  runs_ahead_ = true;
  number_ = number_.next();
}

bool CurrentRound::catch_up() {
  if (!std::exchange(runs_ahead_, false)) return false;
  work_ = session_.mailbox().await_round(pause(), number_);
  return work_.has_value();
}

Mailbox::Answer CurrentRound::ask(roles::trainer::Input input) {
  session_.send(std::move(input));
  return session_.mailbox().await_answer(work().ticket, pause());
}

Mailbox::Pause CurrentRound::pause() {
  return [this] {
    try {
      if (while_waiting_) while_waiting_();
    } catch (...) {
      session_.leave("it was interrupted");
      throw;
    }
  };
}

bool CurrentRound::is_wanted() {
  Mailbox& mailbox = session_.mailbox();
  if (runs_ahead_) return mailbox.expects(number_);
  if (!work_) return false;
  return mailbox.wanted(work_->ticket) ||
         (group_ != nullptr && !mailbox.has_ended(roles::Exit::Outcome::stopped));
}

}  // namespace fedring::trainer
