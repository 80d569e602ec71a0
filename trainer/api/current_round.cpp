#include "trainer/api/current_round.hpp"

#include <thread>
#include <utility>

#include "roles/trainer/local_weights.hpp"

namespace fedring::trainer {

bool CurrentRound::await_next() {
  return take(group_ != nullptr ? await_with_group() : session_.mailbox().await_round(pause()));
}

bool CurrentRound::take(std::optional<roles::trainer::Train> work) {
  work_ = std::move(work);
  if (work_) std::tie(number_, last_eval_) = std::pair(work_->base_version.round, work_->last_eval);
  return work_.has_value();
}

std::optional<roles::trainer::Train> CurrentRound::end() {
  if (work_) std::tie(ended_, ended_ticket_) = std::pair(work_->base_version, work_->ticket);
  return std::exchange(work_, std::nullopt);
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

void CurrentRound::go_on() {
  end();
  runs_ahead_ = true;
}

bool CurrentRound::is_expected(const roles::trainer::Train& work) const {
  if (ended_.previous) return roles::trainer::goes_on_with(work, ended_);
  return work.base_version.round == number_ && !work.base_version.closing;
}

bool CurrentRound::catch_up() {
  if (!std::exchange(runs_ahead_, false)) return false;
  Mailbox& mailbox = session_.mailbox();
  if (ended_.previous) session_.send(roles::trainer::Blocked{ended_ticket_});
  if (group_ == nullptr)
    return take(mailbox.await_round(pause(), std::bind_front(&CurrentRound::is_expected, this)));
  std::optional<roles::trainer::Train> work = await_with_group();
  if (work && !is_expected(*work)) mailbox.put_back(std::exchange(work, std::nullopt).value());
  return take(std::move(work));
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
  if (!runs_ahead_ && !work_) return false;
  const bool is_wanted = work_ ? mailbox.wanted(work_->ticket)
                               : mailbox.expects(std::bind_front(&CurrentRound::is_expected, this));
  return is_wanted || (group_ != nullptr && !mailbox.has_ended(roles::Exit::Outcome::stopped));
}

}  // namespace fedring::trainer
