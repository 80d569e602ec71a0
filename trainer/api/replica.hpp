// Implements `Run`: it takes the user's model through the rounds of a job.
//
// For each round, `next_round` waits for a `Train` from the protocol's thread, and has the global model
// written to the user's tensors. The program trains, and its calls go to `sync()`. The next call of
// `next_round` takes the trainer's update and its state, and hands both to the `Session`.
//
// This class runs on the user's thread. It gives the protocol's thread only copies of the user's tensors, so
// neither thread touches memory that the other may be using.
#pragma once

#include "trainer/api/script_config.hpp"
#include "trainer/api/sum_calls.hpp"
#include "trainer/model/constants.hpp"
#include "trainer/model/program_state.hpp"
#include "trainer/sync/weight_sync.hpp"

namespace fedring::trainer {

class Replica {
 public:
  /// Throws InputError if the model is invalid, or does not suit the job.
  Replica(Model model, Setup setup, std::function<void()> while_waiting);

  /// Commits the round under way, if there is one, and waits for the next. Returns false when the job is
  /// over.
  bool next_round();

  WeightSync& sync() { return *sync_; }
  CurrentRound& round() { return round_; }
  Embeddings& embeddings() { return embeddings_; }
  void look_up(std::size_t embedding, std::span<const table::Key> keys, std::span<float> rows);
  void note_progress() { session_.mailbox().note_batch(); }
  void leave(const std::string& cause) { session_.leave(cause); }

  double proximal_mu();
  Totals sum(const Summands& own);
  const roles::LastEval& last_eval();
  [[nodiscard]] const ScriptConfig& config() const { return config_; }
  std::span<Tensor> tensors() { return local_model_.tensors.all(); }
  void use_stream(void* stream) { local_model_.engine->use_stream(stream); }
  [[nodiscard]] bool awaits_tensors() const;
  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] bool syncs_gradients() const { return steps_with_ring() || setup_.job.steps; }
  [[nodiscard]] bool inherited() const { return session_.inherited(); }

 private:
  [[nodiscard]] bool steps_with_ring() const {
    if (group_ && group_->identity().syncs_gradients) return false;
    return setup_.ring_syncs_gradients() || local_model_.schema.on_ring();
  }
  [[nodiscard]] bool is_sharded() const { return group_ && group_->identity().is_sharded; }
  std::unique_ptr<WeightSync> make_sync();
  std::unique_ptr<WeightSync> make_sync_of_batches();
  bool may_run_ahead_of(const roles::trainer::Train& finished);
  std::optional<job::ConfigFiles> config_to_send();
  void start();
  void begin(roles::trainer::Train& work, bool is_first);
  void take_config(roles::RunId run);
  void evaluate();
  void commit(const roles::trainer::Train& work, bool runs_ahead);
  roles::trainer::Trained take_update(bool is_wanted);
  Embeddings::Shared ask(Embeddings::Shared request);

  Setup setup_;
  ScriptConfig config_;
  LocalModel local_model_;
  std::shared_ptr<tensor::Device> gpu_;  // The tensors' GPU, or a GPU for NCCL alone, or null.
  Model model_;                          // Without its tensors, which `local_model_` has.
  std::unique_ptr<const Group> group_;   // Null without a process group.
  ModelPort port_{local_model_};
  FrozenTensors frozen_{local_model_, port_, setup_.out, is_sharded() ? group_.get() : nullptr};
  ProgramState state_{local_model_, model_, setup_.has_ring() && !setup_.job.steps};
  Constants constants_{port_, local_model_.formats.model.live};
  Embeddings embeddings_{local_model_.schema, model_.embeddings};
  std::optional<LocalTables> local_tables_;
  bool started_ = false;
  bool knows_mu_ = false;
  bool is_over_ = false;
  bool ranks_evaluate_alike_ = true;
  std::uint64_t rounds_trained_ = 0;
  std::shared_ptr<const roles::RunConfig> taken_config_;
  Session session_;
  CurrentRound round_;
  SumCalls sums_{setup_, round_};
  std::unique_ptr<WeightSync> sync_ = make_sync();
};

}  // namespace fedring::trainer
