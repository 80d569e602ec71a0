// The round that the user's thread is in, and that thread's waits for the protocol's thread.
//
// A round usually begins when the protocol hands it over with a `Train`. Where a round is one step, it may
// *run ahead*: it begins before it is handed over, on provisional weights. A streaming round runs ahead too,
// and is handed over anew for each fragment.
#pragma once

#include "trainer/api/round_report.hpp"
#include "trainer/runtime/session.hpp"

namespace fedring::trainer {

class CurrentRound {
 public:
  /// `session` must outlive all calls. `while_waiting` is as in `JoinOptions`. `group` may be null.
  CurrentRound(Session& session, const Group* group, const job::TrainerId& id,
               std::function<void()> while_waiting)
      : session_(session), group_(group), while_waiting_(std::move(while_waiting)), report_(id) {}

  /// Blocks until a round is handed over. Returns false if the job is over. All ranks of a process
  /// group get the same round.
  bool await_next();
  /// Begins the round after the last.
  void run_ahead();
  /// With streaming: the round has given its fragment, and runs ahead of its next base version.
  void go_on();
  /// If the round runs ahead, blocks until the protocol hands a round over. Returns whether that is this
  /// round. If it is another, this round is no longer wanted.
  bool catch_up();
  /// Ends the round, and returns what was handed over for it.
  std::optional<roles::trainer::Train> end();

  /// Sends the input, and blocks for the answer to it.
  Mailbox::Answer ask(roles::trainer::Input input);
  [[nodiscard]] Mailbox::Pause pause();

  /// None before the first round.
  [[nodiscard]] roles::Round number() const { return number_; }
  [[nodiscard]] bool runs_ahead() const { return runs_ahead_; }
  [[nodiscard]] bool is_handed_over() const { return work_.has_value(); }
  [[nodiscard]] bool is_wanted();
  /// As of the last round that was handed over.
  [[nodiscard]] const roles::LastEval& last_eval() const { return last_eval_; }
  roles::trainer::Train& work() { return work_.value(); }
  RoundReport& report() { return report_; }
  Session& session() { return session_; }

 private:
  std::optional<roles::trainer::Train> await_with_group();
  [[nodiscard]] bool is_expected(const roles::trainer::Train& work) const;
  bool take(std::optional<roles::trainer::Train> work);

  Session& session_;
  const Group* group_;
  std::function<void()> while_waiting_;
  RoundReport report_;
  roles::Round number_;
  bool runs_ahead_ = false;
  std::optional<roles::trainer::Train> work_;
  roles::BaseVersion ended_;  // Of the last work.
  roles::trainer::Ticket ended_ticket_;
  roles::LastEval last_eval_;
};

}  // namespace fedring::trainer
