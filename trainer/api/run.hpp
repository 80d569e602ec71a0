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
// One thread makes all calls but `Run::leave`, and the model's callbacks run on that thread. The protocol has
// a thread and buffers of its own, so heartbeats and the ring's transfers go on however long a batch takes.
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

/// An option that is left empty is read from the environment, as `fedring run` sets it.
struct JoinOptions {
  std::string job;     ///< The job file, or FEDRING_JOB.
  std::string realm;   ///< Or FEDRING_REALM, or the kit's.
  std::string index;   ///< Or FEDRING_INDEX, or the rank that torchrun, mpirun, Slurm or Kubernetes gives.
  std::string broker;  ///< Or FEDRING_BROKER, or the kit's, or the job's.
  /// HOST:PORTS for the ring's other members, or FEDRING_LISTEN, or a free port on the interface that faces
  /// the broker.
  std::string listen;
  /// Called every 50 ms while a call blocks. If it throws, the trainer leaves the job, and the blocked call
  /// throws the same exception.
  std::function<void()> while_waiting;
  std::string out;        ///< For this site's state and audit log, or FEDRING_OUT, or out/NAME.
  std::string kit;        ///< The site's certificates, or FEDRING_KIT.
  std::string proxy;      ///< http://HOST:PORT for what leaves the site, or FEDRING_PROXY.
  std::string advertise;  ///< What other members dial if not `listen`, or FEDRING_ADVERTISE.
  std::string broker_ca;  ///< The broker's CA if not the kit's, or FEDRING_BROKER_CA.
  bool insecure = false;  ///< Allows plaintext beyond loopback, as FEDRING_INSECURE=1 does.
};

/// This process's number among the trainers on its machine, by which it should choose a GPU: its launcher's
/// local rank, or else FEDRING_INDEX, or else 0.
std::uint32_t local_rank();

// The next two functions give what the aggregator's copy of the job decides, to a program that needs it
// before it can join. The first call blocks until the aggregator answers, and throws JobEnded if the job is
// over.

/// The job's `params`, as a JSON object.
std::string params(const JoinOptions& options = {});
std::uint64_t total_rounds(const JoinOptions& options = {});

/// A number or an array, for `Run::sum`.
struct Summand {
  std::vector<std::uint64_t> shape;  ///< Empty for a single number.
  std::vector<double> values;
  bool is_integer = false;  ///< A total has this flag if every trainer's has.
};
using Summands = std::map<std::string, Summand>;

struct Totals {
  Summands sums;
  std::vector<std::string> trainers;  ///< Whose numbers are in the sums, as in "eu/0".
};

/// These options matter only if gradients are synced. All but `again` and `accumulated` matter only on a
/// ring.
struct BatchOptions {
  /// The samples were counted already, and this is a further gradient of theirs.
  bool again = false;
  /// NaN and Inf go into the mean, so that every member's loss scaler sees them. Otherwise they are left out.
  bool share_overflow = false;
  /// Point a large tensor's `gradient` at the library's buffer, rather than copy the mean into it.
  bool as_views = false;
  /// The gradients were computed in the last step's views, so the library reduces them from there, with no
  /// copy.
  bool in_place = false;
  /// The gradient's weight in the ring's mean. By default it is the number of samples.
  std::optional<std::uint64_t> weight;
  /// If the uplink syncs gradients: this gradient includes the round's earlier batches, and replaces their
  /// gradient.
  bool accumulated = false;
};

/// Sums over the members that took part in a step of the ring.
struct StepTotals {
  std::uint64_t weight = 0;
  std::uint64_t samples = 0;  ///< Without the samples that were counted before.
  std::uint64_t members = 0;
};

namespace trainer {
class Replica;
}

class Round {
 public:
  /// The first round is 1.
  [[nodiscard]] std::uint64_t number() const;

  /// Counts a batch whose mean gradient has been computed, and returns whether the program's own optimiser
  /// should make a step. If the ring syncs gradients, this call blocks and replaces the gradients with the
  /// ring's sample-weighted mean. If the uplink syncs gradients, a round has one batch, and the aggregator
  /// makes the step.
  [[nodiscard]] bool count_batch(std::uint64_t samples, const BatchOptions& options = {});

  /// If the job streams, call this after each of the optimiser's steps. It may read and write the tensors,
  /// and may block. Returns whether the round has further steps. In any other job it only returns `wanted`.
  bool end_step();
  /// Whether the next `end_step` will read or write the tensors.
  [[nodiscard]] bool syncs_after_step() const;

  /// Optional. Call it before a backward pass, with the arguments that `count_batch` will get afterwards. If
  /// it returns true, call `gradient_ready` as each gradient is finished, so that sending overlaps the pass.
  [[nodiscard]] bool begin_backward(std::uint64_t samples, const BatchOptions& options = {});
  /// `tensor` is an index into `Model::tensors`. Any order will do.
  void gradient_ready(std::size_t tensor);

  /// If the ring syncs gradients: the totals of the last step for which `count_batch` returned true.
  [[nodiscard]] StepTotals last_step() const;
  /// Puts the gradient that this trainer contributed to the last step back into each tensor's `gradient`, so
  /// that a further batch can be added to it. The ring must have had other members in that step.
  void take_gradient_back();
  /// If the uplink syncs gradients: takes the round's batches back, and makes `cause` the round's warning.
  void discard_batches(const std::string& cause);

  /// Adds the gradients of looked-up rows to the next `count_batch`, as part of the batch's mean gradient. A
  /// key may come any number of times. The library makes the step for these rows.
  void add_row_gradients(std::size_t embedding, std::span<const std::int64_t> keys,
                         std::span<const float> gradients);

  /// Whether the round has begun before its model has arrived. That requires `Model::awaits_tensors`, no
  /// embeddings, and an uplink that syncs gradients with a schedule other than fifo.
  [[nodiscard]] bool runs_ahead() const;
  /// Blocks until that tensor holds the round's weights. Tensors travel in the order of these calls. Once
  /// `begin_backward` or `count_batch` has been called, all tensors hold the round's weights.
  void await_tensor(std::size_t tensor);

  /// The values that a parameter or a buffer had when the round began, packed in host memory. Do not write to
  /// them. Drop the result before the round ends, since it keeps a copy of the whole model alive. The uplink
  /// must sync weights, and must not stream.
  [[nodiscard]] Memory global_weights(std::size_t tensor) const;

  /// Shows that the loop has not stalled, as counting a batch does.
  void note_progress();

  /// Reports a metric's mean over the samples that were counted since it was last reported. The round's
  /// metric is the mean over all calls. A value that is not finite is left out, with a warning.
  void report(const std::string& name, double value);
  /// The same, for a program that does not count each batch as it goes. `seen` is the number of samples so
  /// far in this round.
  void report(const std::string& name, double value, std::uint64_t seen);

  /// The overall metrics of the newest model whose evaluation has reached the aggregator. That is usually the
  /// model before this round's. All trainers of a synchronous round get the same.
  [[nodiscard]] std::optional<std::map<std::string, double>> last_eval() const;

  /// Logs the text and has it published in a `warning` event, unless the last round had the same warning.
  void warn(const std::string& text);

  /// False once the job has gone on without this trainer's round. A long loop may then stop early. The ranks
  /// of a process group must stop together, so they finish such a round.
  [[nodiscard]] bool wanted() const;

 private:
  friend class Run;
  explicit Round(trainer::Replica& replica) : replica_(&replica) {}

  trainer::Replica* replica_;
};

class Run {
 public:
  /// Incrementing this iterator commits the round, and blocks until the next round starts or the job is done.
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

  /// When the loop starts, the trainer asks to be admitted at the next round boundary. From then on, the
  /// ring's other members may be waiting for it.
  Rounds rounds();
  /// False until the first round. If it is still false after the loop, the job had ended before this trainer
  /// came, and the trained tensors still hold their initial values.
  [[nodiscard]] bool has_global_model() const;
  [[nodiscard]] const std::string& realm() const;
  [[nodiscard]] std::uint32_t index() const;
  /// Where this trainer's state is saved. A program may keep files there that no rewind of the job may take
  /// back.
  [[nodiscard]] std::string state_folder() const;
  /// The next three are as in the aggregator's job file, and block as `fedring::params` does.
  [[nodiscard]] std::string params() const;
  /// The job's `training` as a JSON object, without the keys that the library or the aggregator applies.
  [[nodiscard]] std::string training() const;
  [[nodiscard]] std::uint64_t total_rounds() const;
  /// Whether the job averages gradients at every step, on the ring or on the uplink. Otherwise it averages
  /// weights once a round. It is always true for a model with embeddings, and false for a process group
  /// that averages its own gradients.
  [[nodiscard]] bool syncs_gradients() const;
  /// Whether the uplink syncs gradients, which makes each round one step.
  [[nodiscard]] bool pushes_gradients() const;
  /// The steps in a round, if the job streams.
  [[nodiscard]] std::optional<std::uint64_t> streaming_steps() const;
  /// Whether rounds may run ahead, as `Round::runs_ahead` describes.
  [[nodiscard]] bool awaits_tensors() const;

  /// FedProx's mu, or 0. The program must add mu times (weights - `Round::global_weights`) to each
  /// gradient. If the job has a mu and the program has not called this function, the first commit throws
  /// InputError.
  double proximal_mu();

  /// The model's tensors, in the model's order. If a tensor's memory moves between calls, update its `values`
  /// and `gradient` here.
  std::span<Tensor> tensors();

  /// Fills `rows`, in host memory, with a row for each key. `embedding` is an index into `Model::embeddings`.
  /// The call blocks, changes no table, and needs no matching call by other members. It works in a round and
  /// in `Model::evaluate`, and after the last round for a table of up to 64 MiB. If the round is no longer
  /// wanted, the rows are 0.
  void look_up(std::size_t embedding, std::span<const std::int64_t> keys, std::span<float> rows);

  /// For tensors on a GPU: sets the cudaStream_t in which the program works on them. The library's passes
  /// over the tensors go into the same stream. Without this call, that is the default stream.
  void use_stream(void* stream);

  /// Adds each summand up over all trainers, who all make the same calls in the same order: before the loop,
  /// or in a round. Where the ring syncs gradients, a round's calls come before its first step. The call
  /// blocks. A trainer that comes late or is restarted gets the totals that the others got.
  Totals sum(const Summands& own);

  /// Makes the open round the job's last. The loop then ends as it does after all rounds.
  void finish();

  /// As `Round::warn`, before the loop. The warning goes out with the first round, or with the last
  /// evaluation.
  void warn(const std::string& text);

  /// Tells the job that this trainer is leaving, and ends the loop over `rounds`. Any thread may call it.
  void leave(const std::string& cause);

 private:
  friend Run join(Model model, const JoinOptions& options);
  explicit Run(std::unique_ptr<trainer::Replica> replica);

  std::unique_ptr<trainer::Replica> replica_;
};

/// Checks the job and the model. The job does not hear of this trainer before its loop starts, so load the
/// data between `join` and the loop.
Run join(Model model, const JoinOptions& options = {});

}  // namespace fedring
