// What a simulated trainer needs of its user's training loop.
#pragma once

#include <memory>

#include "orchestrator/simulation/world/environment.hpp"
#include "roles/trainer/round_handoff.hpp"
#include "uplink/download_observer.hpp"

namespace fedring::simulation {

class User : public uplink::DownloadObserver {
 public:
  [[nodiscard]] virtual roles::trainer::OptimizerState state() const = 0;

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

  /// Stands for the trainer's data, and sets how much there is.
  static std::uint64_t data_of(const job::Job& job, const roles::TrainerId& id) {
    std::uint64_t data = mix(job.seed, id.index);
    for (const char each : id.realm) data = mix(data, each);
    return data;
  }

  /// Empty unless the job needs one. `bits` are those of the model.
  static roles::Evaluation evaluation_of(const job::Job& job, const roles::TrainerId& id,
                                         std::uint64_t bits) {
    const std::optional<job::BestRule>& rule = job.aggregator.best;
    if (!rule && job.rounds > 0) return {};
    roles::Evaluation evaluation{{1 + data_of(job, id) % 5}};
    evaluation.metrics[rule ? rule->metric : "loss"] = score_of(bits);
    evaluation.trainers = {id};
    evaluation.was_run = true;
    return evaluation;
  }

 private:
  Duration delay_{};
  bool poisoned_ = false;
};

}  // namespace fedring::simulation
