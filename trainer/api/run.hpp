// The trainer's API. The built-in models and the Python package use nothing else. This header is public.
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
// The process may fork: a child holds none of the sockets, and may destroy its copy of the Run.
// Bad settings throw InputError, and a job that fails throws RunError.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <string>

#include "diagnostics/error.hpp"
#include "trainer/api/model.hpp"

namespace fedring {

/// What is left empty comes from the environment, as `fedring run` sets it.
struct JoinOptions {
  std::string job;     ///< The job file, or FEDRING_JOB.
  std::string realm;   ///< Or FEDRING_REALM, or the kit's.
  std::string index;   ///< Or FEDRING_INDEX, or the rank that torchrun, mpirun, Slurm or Kubernetes gives.
  std::string broker;  ///< Or FEDRING_BROKER, or the kit's, or the job's.
  std::string listen;  ///< HOST:PORTS for ring-mates, or FEDRING_LISTEN, or a free port facing the broker.
  /// Called every 50 ms while a call blocks. If it throws, the trainer leaves the job and the call throws
  /// that.
  std::function<void()> while_waiting;
  std::string out;        ///< For this site's state and audit log, or FEDRING_OUT, or out/NAME.
  std::string kit;        ///< The site's certificates, or FEDRING_KIT.
  std::string proxy;      ///< http://HOST:PORT for what leaves the site, or FEDRING_PROXY.
  std::string advertise;  ///< What ring-mates dial if that is not `listen`, or FEDRING_ADVERTISE.
  std::string broker_ca;  ///< Who vouches for the broker if not the kit's CA, or FEDRING_BROKER_CA.
  bool insecure = false;  ///< Allows plaintext beyond loopback, as FEDRING_INSECURE=1 does.
};

/// This process's place among the trainers on its machine, by which it should take a GPU: its launcher's
/// local rank, or else FEDRING_INDEX, or else 0.
std::uint32_t local_rank();

/// These matter only where gradients are synced, and all but the first and the last only on a ring.
struct BatchOptions {
  /// The samples were counted already, and this is a further gradient of theirs.
  bool again = false;
  /// NaN and Inf go into the mean, so that every member's loss scaler sees them. Otherwise they are left out.
  bool share_overflow = false;
  /// Rather than copy the mean into a large tensor's `gradient`, point that at the library's buffer.
  bool as_views = false;
  /// The gradients were computed in the last step's views. They are then reduced from there, with no copy.
  bool in_place = false;
  /// The gradient's weight in the ring's mean, if that is not its samples.
  std::optional<std::uint64_t> weight;
  /// Where the uplink syncs gradients: this gradient also holds the round's earlier batches, and replaces
  /// theirs.
  bool accumulated = false;
};

/// Sums over the members that took part in a step of the ring.
struct StepTotals {
  std::uint64_t weight = 0;
  std::uint64_t samples = 0;  ///< Without those that were counted before.
  std::uint64_t members = 0;
};

namespace trainer {
class Replica;
}

class Round {
 public:
  /// From 1.
  [[nodiscard]] std::uint64_t number() const;

  /// Counts a batch whose mean gradient has been computed. Where the ring syncs gradients, this blocks and
  /// replaces them with the ring's sample-weighted mean. Where the uplink does, a round has one batch, and
  /// the aggregator makes the step. Returns whether the program's own optimiser should.
  [[nodiscard]] bool count_batch(std::uint64_t samples, const BatchOptions& options = {});

  /// Optional, before a backward pass that `count_batch` will follow with the same arguments. If it returns
  /// true, call `gradient_ready` as each gradient is finished, and sending overlaps the pass.
  [[nodiscard]] bool begin_backward(std::uint64_t samples, const BatchOptions& options = {});
  /// `tensor` is its place in the model. Any order will do.
  void gradient_ready(std::size_t tensor);

  /// Of the last step for which `count_batch` returned true, where the ring syncs gradients.
  [[nodiscard]] StepTotals last_step() const;
  /// Puts the gradient that this trainer gave to that step back into the tensors' `gradient`, so that a
  /// further batch can be added to it. The ring must have had other members in that step.
  void take_gradient_back();
  /// Where the uplink syncs gradients: the round adds nothing after all, and `cause` becomes its warning.
  void discard_batches(const std::string& cause);

  /// Adds the gradient of a lookup's rows, as part of the batch's mean gradient, to the next `count_batch`. A
  /// key may come any number of times. The library makes the step.
  void add_row_gradients(std::size_t embedding, std::span<const std::int64_t> keys,
                         std::span<const float> gradients);

  /// Whether the round has begun before its model is here. That takes `Model::awaits_tensors`, no embeddings,
  /// and an uplink that syncs gradients by priority.
  [[nodiscard]] bool runs_ahead() const;
  /// Blocks until that tensor holds the round's weights. Tensors travel in the order of these calls. Once
  /// `begin_backward` or `count_batch` has been called, all hold them.
  void await_tensor(std::size_t tensor);

  /// Shows that the loop has not stalled, as counting a batch does.
  void note_progress();

  /// Reports a metric's mean over the samples that were counted since it was last reported. The round's
  /// metric is the mean over all calls. A value that is not finite is left out, with a warning.
  void report(const std::string& name, double value);
  /// The same for a program that does not count each batch as it goes, and has `seen` so many samples in this
  /// round.
  void report(const std::string& name, double value, std::uint64_t seen);

  /// Logs the text and has it published in a `warning` event, unless the last round had the same warning.
  void warn(const std::string& text);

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

  /// The loop's start asks to be admitted at the next round boundary. From then on, ring-mates may be
  /// waiting.
  Rounds rounds();
  /// False until the first round. If it is still false after the loop, the job had ended before this trainer
  /// came, and the tensors hold only their own first values.
  [[nodiscard]] bool has_global_model() const;
  [[nodiscard]] const std::string& realm() const;
  [[nodiscard]] std::uint32_t index() const;
  /// On the ring or on the uplink. A model with embeddings always does.
  [[nodiscard]] bool syncs_gradients() const;
  /// On the uplink, which makes a round one step.
  [[nodiscard]] bool pushes_gradients() const;
  /// Whether its rounds may run ahead.
  [[nodiscard]] bool awaits_tensors() const;

  /// FedProx's mu, or 0. The program is to add mu times (weights - the round's first weights) to each
  /// gradient. If the job has one and the program has not asked, its first commit throws InputError.
  double proximal_mu();

  /// The model's tensors, in its order. If numbers move between calls, set `values` and `gradient` here.
  std::span<Tensor> tensors();

  /// Fills `rows`, in host memory, with a row for each key. `embedding` is its place in the model. It blocks,
  /// changes no table, and needs no call by other members. It works in a round and in `Model::evaluate`, and
  /// after the last round for a table of up to 64 MiB. If the round is no longer wanted, the rows are 0.
  void look_up(std::size_t embedding, std::span<const std::int64_t> keys, std::span<float> rows);

  /// For tensors on a GPU: the cudaStream_t that works on them, by default the default stream. The library's
  /// passes over them go into it.
  void use_stream(void* stream);

  /// As `Round::warn`, before the loop. The warning goes out with the first round, or with the last
  /// evaluation.
  void warn(const std::string& text);

  /// Tells the others that this trainer is going, and ends `rounds`. Any thread may call it.
  void leave(const std::string& cause);

 private:
  friend Run join(Model model, const JoinOptions& options);
  explicit Run(std::unique_ptr<trainer::Replica> replica);

  std::unique_ptr<trainer::Replica> replica_;
};

/// Checks the job and the model. Nobody hears of this trainer before its loop starts, so load data in
/// between.
Run join(Model model, const JoinOptions& options = {});

}  // namespace fedring
