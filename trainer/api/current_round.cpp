#include "trainer/api/current_round.hpp"

#include <utility>

namespace fedring::trainer {

bool CurrentRound::await_next() {
  work_ = session_.mailbox().await_round(pause());
  if (work_) number_ = work_->base_version.round;
  return work_.has_value();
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
  return runs_ahead_ ? session_.mailbox().expects(number_)
                     : work_ && session_.mailbox().wanted(work_->ticket);
}

}  // namespace fedring::trainer
