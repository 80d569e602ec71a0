// Owns the protocol's thread and its `Driver`, from joining a job to leaving it. Calls post their work to
// that thread, so any thread may make them.
#pragma once

#include <unistd.h>

#include <memory>
#include <thread>

#include "trainer/runtime/driver.hpp"

namespace fedring::trainer {

class Session {
 public:
  Session() = default;
  Session(Session&&) = delete;
  ~Session();

  /// Call it at most once. Returns the address at which the ring's other members dial this trainer. After
  /// `leave` it does nothing, and returns no address.
  std::string start(const Setup& setup, const LocalModel& model, const LocalTables* local_tables,
                    InitialState initial);
  /// For a rank of a process group, once rank 0 has started.
  void connect_ranks(const job::Address& first);

  void send(roles::trainer::Input input);
  /// Sends `trained` once the program's `state` after the round of `base_version` is saved.
  void commit(const roles::BaseVersion& base_version, uplink::StateKeeper::Parts state,
              roles::trainer::Trained trained);
  void begin_sum(roles::SumRequest sum);
  /// Calls back on the protocol's thread, once the GPU has passed `marker`.
  void after(const tensor::Marker& marker, channels::Callback callback);
  void set_priorities(std::vector<std::uint64_t> priorities);
  Mailbox& mailbox() { return mailbox_; }
  /// Returns once the job has been told that this trainer leaves.
  void leave(const std::string& cause);

  /// Whether this is a forked child's copy, which has no thread and must not even be destroyed.
  [[nodiscard]] bool inherited() const { return ::getpid() != owner_; }

 private:
  void run();

  const pid_t owner_ = ::getpid();
  std::mutex starting_;
  bool left_ = false;
  std::optional<roles::Duration> time_to_notice_;  // In a process group: how long a failure may go unnoticed.
  Mailbox mailbox_;
  channels::Loop loop_;
  std::unique_ptr<Driver> driver_;
  std::jthread thread_;
};

}  // namespace fedring::trainer
