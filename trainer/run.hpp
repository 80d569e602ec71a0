// The trainer's API. The built-in models use nothing else to take part in a job.
//
//   fedring::Run run = fedring::join(model);
//   for (fedring::Round& round : run.rounds()) {  // The tensors hold the global weights here.
//     for (const Batch& batch : batches) {
//       compute_gradients(batch);
//       if (round.count_batch(batch.size())) optimizer.step();
//     }
//   }  // A round is committed when its body ends. After the last, the tensors hold the final weights.
//
// One thread makes all calls but `Run::leave`, and the model's callbacks run on it. The protocol has a thread
// and buffers of its own, so however long a batch takes, heartbeats and the ring's transfers go on.
// Bad settings throw InputError, and a job that fails throws RunError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "diagnostics/error.hpp"

namespace fedring {

/// A view of the caller's memory, which must stay in place for as long as the Run lives.
struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;
  std::span<float> values;
  std::span<float> gradient;  ///< Needed only where the ring syncs gradients.
};

struct Evaluation {
  std::uint64_t samples = 0;
  std::map<std::string, double> metrics;  ///< Means over the samples.
};

struct Model {
  std::vector<Tensor> tensors;
  /// Optional. Called whenever the tensors hold a new global model.
  std::function<Evaluation()> evaluate;
  /// Optional, and used only where the ring syncs gradients. A member that joins late or runs out of data
  /// early takes over the state of one that made every step.
  std::function<std::vector<std::byte>()> save_optimizer;
  std::function<void(std::span<const std::byte>)> load_optimizer;
};

/// What is left empty comes from the environment, as `fedring run` sets it.
struct JoinOptions {
  std::string job;     ///< The job file, or FEDRING_JOB.
  std::string realm;   ///< Or FEDRING_REALM.
  std::string index;   ///< Or FEDRING_INDEX.
  std::string broker;  ///< Or FEDRING_BROKER, or the job's.
  std::string listen;  ///< HOST:PORT for ring-mates, or FEDRING_LISTEN, or a free port facing the broker.
};

namespace trainer {
class Replica;
}

class Round {
 public:
  /// From 1.
  [[nodiscard]] std::uint64_t number() const;

  /// Counts a batch whose mean gradient has been computed. Where the ring syncs gradients, this blocks and
  /// replaces them with the ring's sample-weighted mean. Returns whether the optimiser should step.
  [[nodiscard]] bool count_batch(std::uint64_t samples);

  /// Sets a metric of this round, as a mean over its samples. A value that is not finite is left out.
  void report(const std::string& name, double value);

  /// False once the job has gone on without this trainer's round. A long loop may then stop early.
  [[nodiscard]] bool wanted() const;

 private:
  friend class Run;
  explicit Round(trainer::Replica& replica) : replica_(&replica) {}

  trainer::Replica* replica_;
};

class Run {
 public:
  /// Stepping it commits the round, and blocks until the next one starts or the job is done.
  class Rounds {
   public:
    Rounds& operator++();
    Round& operator*() { return round_; }
    bool operator==(std::default_sentinel_t /*end*/) const { return over_; }
    Rounds begin() { return ++*this; }
    static std::default_sentinel_t end() { return {}; }

   private:
    friend class Run;
    explicit Rounds(Round round) : round_(round) {}

    Round round_;
    bool over_ = false;
  };

  Run(Run&&) noexcept;
  Run& operator=(Run&&) noexcept;
  /// Leaves the job, if it is not over.
  ~Run();

  Rounds rounds();
  [[nodiscard]] const std::string& realm() const;
  [[nodiscard]] std::uint32_t index() const;

  /// Tells the others that this trainer is going, and ends `rounds`. Any thread may call it.
  void leave(const std::string& cause);

 private:
  friend Run join(Model model, const JoinOptions& options);
  explicit Run(std::unique_ptr<trainer::Replica> replica);

  std::unique_ptr<trainer::Replica> replica_;
};

/// Asks to be admitted at the next round boundary, and returns at once. Call it when ready to train: from
/// then on, ring-mates may be waiting.
Run join(Model model, const JoinOptions& options = {});

}  // namespace fedring
