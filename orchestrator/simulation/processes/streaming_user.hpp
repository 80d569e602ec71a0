// The training loop of a job that streams, as trainer/sync/streaming_sync.hpp has it. The local weights go
// into every step and every delta, so a fragment that is mixed in twice, late or not at all shows in the
// bits.
#pragma once

#include "orchestrator/simulation/processes/user.hpp"
#include "roles/trainer/local_weights.hpp"

namespace fedring::simulation {

class StreamingUser final : public User {
 public:
  using User::User;

  void on(const roles::trainer::Train& train) override;
  void on(const roles::trainer::ApplyGradient& apply) override;
  void on(const roles::trainer::GiveRows& /*give*/) override {}
  void on(const roles::trainer::Abandon& abandon) override;
  void begin_model(roles::Round /*round*/, const tensor::Buffer& /*live*/, std::size_t /*tensors*/) override {
  }
  void note_arrival(std::size_t /*entry*/) override {}

 private:
  void later(Callback next);
  void await_round(Callback next);
  void look_for_round();
  /// Waits for the base version after `work_`. If another comes, the round is lost.
  void catch_up(Callback next);
  void begin_round();
  void begin_steps();
  void begin_batch();
  void finish_batch();
  void step(const Symbol& gradient);
  void sync_until(std::uint64_t step, const Callback& next);
  void send();
  void mix_in();
  void commit();
  [[nodiscard]] bool is_wanted() const;

  job::Streaming streaming_ = env_.job.streaming.value();
  Callback waiting_ = [this] { begin_round(); };
  roles::trainer::Train work_;
  bool runs_ahead_ = false;
  bool awaits_gradient_ = false;
  roles::Report report_;
  roles::trainer::LocalWeights local_{streaming_.fragments};
  std::uint64_t weights_ = 0;
  bool is_finite_ = true;
  bool has_sent_nan_ = false;
  std::uint64_t step_ = 0;
  std::uint64_t fragment_ = 0;
  bool is_sent_ = false;
};

}  // namespace fedring::simulation
