// Carries messages from the protocol's thread to the user's thread: rounds to train, answers to gradients and
// lookups, tensors that have arrived, the aggregator's replies, and the exit. It keeps only the newest
// message of each kind, so the protocol never waits for the user.
//
// Only the user's thread may touch the user's tensors. So the protocol's thread also posts *tasks* here,
// which the user's thread runs whenever it waits.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "roles/trainer/round_handoff.hpp"
#include "uplink/download_observer.hpp"

namespace fedring::trainer {

/// A model that is being downloaded, and that may yet be withdrawn.
struct Arriving {
  roles::Round round;
  tensor::Buffer data;
};

class Mailbox final : public uplink::DownloadObserver {
 public:
  using Ticket = roles::trainer::Ticket;
  /// Called now and then during a wait, with no lock held.
  using Pause = std::function<void()>;
  /// Whether a round is the one that the user's thread has begun ahead.
  using IsExpected = std::function<bool(const roles::trainer::Train&)>;
  using Answer = std::variant<std::monostate, roles::trainer::ApplyGradient, roles::trainer::GiveRows>;

  void put(const roles::trainer::Train& train);
  void put(const roles::trainer::ApplyGradient& apply) { answer(apply); }
  void put(const roles::trainer::GiveRows& give) { answer(give); }
  void put(const roles::trainer::Abandon& abandon);
  void put(const roles::RunConfig& config);
  void put(const roles::SumReply& reply);
  void put(const roles::Exit& exit);
  void post(std::function<void()> task);
  /// Whether the user's thread is waiting here, and so would run a task at once.
  [[nodiscard]] bool is_awaited() const { return is_awaited_; }

  void begin_model(roles::Round round, const tensor::Buffer& live, std::size_t tensors) override;
  void note_arrival(std::size_t entry) override;

  // Once the job has failed, the next seven functions throw InputError or RunError.

  /// Blocks for the next round. Returns nothing if the job is over. If `is_expected` is given and another
  /// round comes, it returns nothing and leaves that round for the next call.
  std::optional<roles::trainer::Train> await_round(const Pause& pause, const IsExpected& is_expected = {});
  /// Blocks until that tensor of a model for `round` has arrived. Returns nothing once `await_round` would
  /// not block.
  std::optional<Arriving> await_tensor(roles::Round round, std::size_t entry, const Pause& pause);
  /// Blocks for an `ApplyGradient`, or for the rows of a lookup. Returns neither if the round is no
  /// longer wanted.
  Answer await_answer(Ticket ticket, const Pause& pause);
  /// Blocks for the configuration of that run. Returns null if the job is over first.
  std::shared_ptr<const roles::RunConfig> await_config(roles::RunId run, const Pause& pause);
  /// Blocks for the reply to a sum. Returns nothing if the job is over first.
  std::optional<roles::SumReply> await_sum(const Pause& pause);
  bool wanted(Ticket ticket);
  /// Whether the next round may still turn out to be the expected one.
  bool expects(const IsExpected& is_expected);

  /// Undoes the last `await_round`, unless that round is no longer wanted.
  void put_back(roles::trainer::Train train);
  /// Whether the trainer has ended with that outcome.
  bool has_ended(roles::Exit::Outcome outcome);

  /// For the user's thread: blocks until the trainer has ended.
  void await_exit();
  /// For the protocol's thread: returns whether the user's thread has learnt of the exit within that time.
  bool await_notice(roles::Duration patience);

  /// The only signal from the user's thread: a batch has finished. It comes too often to post a message each
  /// time.
  void note_batch() { advanced_.store(true, std::memory_order_relaxed); }
  bool has_advanced() { return advanced_.exchange(false, std::memory_order_relaxed); }

 private:
  void answer(Answer given);
  bool over();
  std::unique_lock<std::mutex> await(const std::function<bool()>& condition, const Pause& pause);

  std::atomic<bool> advanced_ = false;
  std::atomic<bool> is_awaited_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  roles::trainer::RoundHandoff rounds_;
  std::optional<Answer> answer_;
  std::shared_ptr<const roles::RunConfig> config_;
  std::optional<roles::SumReply> sum_;
  std::deque<std::function<void()>> tasks_;
  Arriving arriving_;
  std::vector<bool> arrived_;
  std::optional<roles::Exit> exit_;
  bool is_exit_noticed_ = false;
};

}  // namespace fedring::trainer
