// One attempt at a `Run::sum` under secure aggregation. Its parties are trainers, and its messages go through
// the broker. A trainer repeats its request at each heartbeat, which shows that it is alive and gets a lost
// step repeated.
#pragma once

#include "roles/aggregator/io.hpp"
#include "roles/secure/collector.hpp"

namespace fedring::roles::aggregator {

class SecureSum {
 public:
  /// What lasts from one attempt to the next.
  struct Means {
    secure::Primitives* primitives = nullptr;
    secure::Attempt last_attempt;
  };

  /// `shapes` is the sum of the trainers' zeros. `job` and `actions` must outlive this object.
  SecureSum(const job::Job& job, Means& means, RunId run, SumRecord shapes, Time now, Actions& actions);

  void hear(const TrainerId& trainer, const std::optional<secure::Reply>& reply, Time now);

  void note_departure(const TrainerId& trainer) { departed_.insert(trainer); }

  /// The parties that the attempt has waited for in vain.
  [[nodiscard]] std::vector<TrainerId> silent(Time now) const;
  [[nodiscard]] bool is_lost() const { return collector_.is_lost(); }
  [[nodiscard]] const std::optional<std::string>& failure() const { return collector_.failure(); }
  [[nodiscard]] const std::optional<SumRecord>& result() const { return result_; }

 private:
  void ask(const TrainerId& trainer);

  const job::Job& job_;
  RunId run_;
  SumRecord shapes_;
  Actions& actions_;
  secure::Collector collector_;
  std::map<TrainerId, Time> heard_at_;
  std::set<TrainerId> departed_;
  std::optional<SumRecord> result_;
};

}  // namespace fedring::roles::aggregator
