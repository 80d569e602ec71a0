// What a simulated trainer needs of its user's training loop, and what all such loops share.
#pragma once

#include <memory>

#include "orchestrator/simulation/processes/simulated_group.hpp"
#include "roles/trainer/machine.hpp"
#include "uplink/download_observer.hpp"

namespace fedring::simulation {

class User : public uplink::DownloadObserver {
 public:
  /// The trainer whose user this is.
  struct Trainer {
    ProcessRef process;
    roles::TrainerId id;
    roles::trainer::Feed feed;
    SimulatedGroup* group = nullptr;

    [[nodiscard]] std::optional<roles::GroupIdentity> group_identity() const {
      return group != nullptr ? std::optional(group->identity()) : std::nullopt;
    }
  };

  User(Environment& env, const Trainer& trainer)
      : env_(env),
        process_(trainer.process),
        id_(trainer.id),
        feed_(trainer.feed),
        syncs_gradients_(roles::trainer::sync_of(env.job, id_, env.tensors, trainer.group_identity()) ==
                         job::Sync::gradients),
        group_(trainer.group) {}
  User(User&&) = delete;

  [[nodiscard]] roles::trainer::OptimizerState state() const {
    return {{.hash = optimizer_, .bytes = 1, .fresh = true}, handle_on<update::StateParts>({optimizer_})};
  }

  virtual void on(const roles::trainer::Train& train) = 0;
  virtual void on(const roles::trainer::ApplyGradient& apply) = 0;
  virtual void on(const roles::trainer::GiveRows& give) = 0;
  virtual void on(const roles::trainer::Abandon& abandon) = 0;

  /// The next batch takes this much longer.
  void delay_next_batch(Duration time) { delay_ = time; }
  /// The next batch gives NaN.
  void poison() { poisoned_ = true; }

 protected:
  Duration take_delay() { return std::exchange(delay_, {}); }
  bool take_poison() { return std::exchange(poisoned_, false); }

  /// A round must be waiting. Calls `next` at once, unless the other ranks have yet to come to that round.
  void meet_group(const Callback& next) {
    group_ != nullptr ? group_->meet(id_.index, rounds_, next) : next();
  }

  /// Ranks that average their own gradients have deltas with equal hashes.
  void hand_in(roles::trainer::Trained trained) {
    if (trained.update && group_ != nullptr && group_->identity().syncs_gradients)
      trained.report.delta_hash = 0;
    feed_(std::move(trained));
  }

  /// Empty unless the job needs one. `bits` are those of the model.
  [[nodiscard]] roles::Evaluation evaluation_of(std::uint64_t bits) const {
    const std::optional<job::BestRule>& rule = env_.job.aggregator.best;
    if (!rule && env_.job.rounds > 0) return {};
    roles::Evaluation evaluation{{1 + data_ % 5}};
    evaluation.metrics[rule ? rule->metric : "loss"] = score_of(bits);
    evaluation.trainers = {id_};
    evaluation.was_run = true;
    return evaluation;
  }

  Environment& env_;
  ProcessRef process_;
  roles::TrainerId id_;
  roles::trainer::Feed feed_;
  bool syncs_gradients_;
  std::uint64_t data_ = data_of(env_.job, id_);  // Stands for the trainer's data, and sets how much there is.
  roles::trainer::RoundHandoff rounds_;
  std::uint64_t optimizer_ = 0;

 private:
  static std::uint64_t data_of(const job::Job& job, const roles::TrainerId& id) {
    std::uint64_t data = mix(job.seed, id.index);
    for (const char each : id.realm) data = mix(data, each);
    return data;
  }

  SimulatedGroup* group_;
  Duration delay_{};
  bool poisoned_ = false;
};

}  // namespace fedring::simulation
