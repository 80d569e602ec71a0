// Implements `Run` and `Round`: it takes the user's model through the rounds of a job.
//
// For each round, `next_round` waits for a `Train` from the protocol's thread and unpacks the global model
// into the user's tensors. The program trains, and calls `count_batch` for each batch. The next call of
// `next_round` packs the delta, which is what training did to the weights, and hands it to the `Session`.
//
// If the ring syncs gradients, `Gradients` also packs each batch's gradient for an allreduce. If the uplink
// does, a round is one step: `Push` sends the gradient in place of a delta, and `Pull` may let the next round
// run ahead, that is, begin before all of its model has arrived.
//
// This class runs on the user's thread. It gives the protocol's thread only copies of the user's tensors, so
// neither thread touches memory that the other may be using.
#pragma once

#include <optional>

#include "trainer/api/round_report.hpp"
#include "trainer/api/run.hpp"
#include "trainer/embedding/embeddings.hpp"
#include "trainer/model/constants.hpp"
#include "trainer/model/program_state.hpp"
#include "trainer/sync/drift.hpp"
#include "trainer/sync/gradients.hpp"
#include "trainer/sync/pull.hpp"
#include "trainer/sync/push.hpp"

namespace fedring::trainer {

class Replica {
 public:
  /// Throws InputError if the model is invalid, or does not suit the job.
  Replica(Model model, Setup setup, std::function<void()> while_waiting);

  /// Commits the round under way, if there is one, and waits for the next. Returns false when the job is
  /// over.
  bool next_round();

  void await_tensor(std::size_t tensor);
  bool begin_backward(std::uint64_t samples, const BatchOptions& options);
  void gradient_ready(std::size_t tensor);
  bool count_batch(std::uint64_t samples, const BatchOptions& options);
  [[nodiscard]] StepTotals last_step() const { return last_step_; }
  void take_gradient_back();
  void discard_batches(const std::string& cause);
  void look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows);
  void add_row_gradients(std::size_t embedding, std::span<const table::Key> keys,
                         std::span<const float> gradients) {
    embeddings_.add_gradients(embedding, keys, gradients);
  }
  void note_progress() { session_.mailbox().note_batch(); }
  RoundReport& report() { return report_; }
  bool wanted();
  void leave(const std::string& cause) { session_.leave(cause); }

  double proximal_mu();
  std::span<Tensor> tensors() { return local_model_.tensors.all(); }
  void use_stream(void* stream) { local_model_.engine->use_stream(stream); }
  [[nodiscard]] roles::Round round() const { return round_; }
  [[nodiscard]] bool runs_ahead() const { return ahead_; }
  [[nodiscard]] bool awaits_tensors() const {
    return pull_ && model_.awaits_tensors && local_model_.schema.size() == 0;
  }
  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] bool syncs_gradients() const { return gradients_ || push_; }
  [[nodiscard]] bool inherited() const { return session_.inherited(); }

 private:
  struct Backward {
    std::uint64_t weight = 0;
    std::uint64_t samples = 0;  // The samples that were not counted before.

    static Backward of(std::uint64_t samples, const BatchOptions& options) {
      return {options.weight.value_or(samples), options.again ? 0 : samples};
    }
    bool operator==(const Backward&) const = default;
  };

  void start();
  void begin(const roles::trainer::Train& work);
  void commit(const roles::trainer::Train& work);
  roles::trainer::Trained take_delta(const tensor::Weights& start, bool is_wanted);
  [[nodiscard]] bool may_run_ahead_of(const roles::trainer::Train& work);
  /// If the round runs ahead, waits until the protocol hands it over, and unpacks the rest of its model.
  void catch_up();
  void keep_waiting();
  void withdraw_gradient();
  void send_gradient(bool complete, bool finite, const Embeddings::Shared& rows = {});
  Embeddings::Shared ask(Embeddings::Shared request);
  bool reduce(std::uint64_t samples, const BatchOptions& options);
  [[nodiscard]] bool is_under_way(std::uint64_t samples, const BatchOptions& options) const;

  Setup setup_;
  LocalModel local_model_;
  std::shared_ptr<tensor::Device> gpu_;  // The tensors' GPU, or a GPU for NCCL alone, or null.
  Packer packer_{local_model_};
  std::optional<Gradients> gradients_;  // Set if the ring syncs gradients, or has tables.
  std::optional<Push> push_;            // Set if the uplink syncs gradients.
  std::optional<Pull> pull_;            // Set if the uplink does so by priority.
  std::optional<Backward> backward_;    // The backward pass that is under way.
  bool rows_stepped_ = false;           // The last batch's rows have made their step.
  Model model_;                         // Without its tensors, which `local_model_` has.
  ProgramState state_{local_model_, model_, setup_.has_ring() && !setup_.job.steps};
  Constants constants_{packer_, local_model_.formats.weights};
  DriftCheck drift_{packer_};
  StepTotals last_step_;
  Embeddings embeddings_{local_model_.schema, model_.embeddings};
  std::optional<LocalTables> local_tables_;
  std::function<void()> while_waiting_;
  bool started_ = false;
  bool knows_mu_ = false;
  std::uint64_t rounds_trained_ = 0;
  std::optional<roles::trainer::Train> work_;  // The round that the protocol has handed over.
  roles::Round round_;
  bool ahead_ = false;             // The round has begun, and the protocol has yet to hand it over.
  bool on_wrong_weights_ = false;  // The round ran ahead on weights that turned out not to be its model.
  bool withdrawn_ = false;         // A batch has run on the wrong weights.
  bool discarded_ = false;         // The program has taken the round's batches back.
  RoundReport report_{setup_.id};
  Session session_;
};

}  // namespace fedring::trainer
