// What the protocol's thread has to say to the user's thread. It keeps only the newest word of each kind, so
// the protocol never waits for the user.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "roles/trainer_io.hpp"

namespace fedring::trainer {

class Mailbox {
 public:
  using Ticket = roles::trainer::Ticket;
  /// Called now and then during a wait, with no lock held.
  using Pause = std::function<void()>;

  void put(const roles::trainer::Train& train);
  void put(const roles::trainer::ApplyGradient& apply);
  void put(const roles::trainer::Abandon& abandon);
  void put(const roles::Exit& exit);

  // Once the job has failed, these three throw InputError or RunError.

  /// Blocks for the next round. Gives nothing if the job is over.
  std::optional<roles::trainer::Train> await_round(const Pause& pause);
  /// Blocks for the reduced gradient. Gives none if there is no step to take.
  roles::Payload await_gradient(Ticket ticket, const Pause& pause);
  bool wanted(Ticket ticket);

  void await_exit();

  /// The one word that goes the other way, too often to be worth a message each time.
  void note_batch() { advanced_.store(true, std::memory_order_relaxed); }
  bool has_advanced() { return advanced_.exchange(false, std::memory_order_relaxed); }

 private:
  [[nodiscard]] bool over() const;
  std::unique_lock<std::mutex> await(const std::function<bool()>& condition, const Pause& pause);

  std::atomic<bool> advanced_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<roles::trainer::Train> round_;
  std::optional<roles::Payload> gradient_;
  Ticket current_;
  std::optional<roles::Exit> exit_;
};

}  // namespace fedring::trainer
