// The round that the user's thread is in, and that thread's waits for the protocol's thread.
//
// A round usually begins when the protocol hands it over with a `Train`. Where a round is one step, it may
// *run ahead*: it begins before it is handed over, on provisional weights.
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
  /// If the round runs ahead, blocks until the protocol hands a round over. Returns whether that is this
  /// round. If it is another, this round is no longer wanted.
  bool catch_up();
  /// Ends the round, and returns what was handed over for it.
  std::optional<roles::trainer::Train> end() { return std::exchange(work_, std::nullopt); }

  /// Sends the input, and blocks for the answer to it.
  Mailbox::Answer ask(roles::trainer::Input input);
  [[nodiscard]] Mailbox::Pause pause();

  /// None before the first round.
  [[nodiscard]] roles::Round number() const { return number_; }
  [[nodiscard]] bool runs_ahead() const { return runs_ahead_; }
  [[nodiscard]] bool is_handed_over() const { return work_.has_value(); }
  [[nodiscard]] bool is_wanted();
  roles::trainer::Train& work() { return work_.value(); }
  RoundReport& report() { return report_; }
  Session& session() { return session_; }

 private:
  std::optional<roles::trainer::Train> await_with_group();

  Session& session_;
  const Group* group_;
  std::function<void()> while_waiting_;
  RoundReport report_;
  roles::Round number_;
  bool runs_ahead_ = false;
  std::optional<roles::trainer::Train> work_;
};

}  // namespace fedring::trainer
