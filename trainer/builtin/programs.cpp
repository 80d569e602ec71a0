#include "trainer/builtin/programs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "diagnostics/log.hpp"
#include "trainer/builtin/mlp.hpp"
#include "trainer/builtin/optimizer.hpp"
#include "trainer/builtin/random.hpp"

namespace fedring::builtin {
namespace {

class MlpTrainer {
 public:
  MlpTrainer(const job::Job& job, const job::TrainerId& id)
      : id_(id),
        seed_(job.seed),
        syncs_gradients_(job.role_in(id.realm)->ring == job::Sync::gradients),
        one_step_(job.steps.has_value()),
        streaming_(job.streaming),
        training_(job.training),
        data_(load_data(job, id)),
        mlp_(job::built_in_tensors(job), job.seed),
        optimizer_(training_.optimizer, one_step_ ? 0 : mlp_.values().size()) {
    if (one_step_ && training_.epochs != 1)
      log::warning("training.epochs is not used, as a round is one batch");
  }

  Model model() {
    Model model{
        .tensors = mlp_.tensors(), .awaits_tensors = true, .reset_optimizer = [this] { optimizer_.reset(); }};
    model.columns = data_.train.columns;
    if (data_.test) model.evaluate = [this] { return mlp_.evaluate(data_.test.value()); };
    // The moments are the trainer's whole state, since the batches follow from the round's number. There is
    // no learning rate schedule, so in a ring that syncs weights a joiner needs nothing from the other
    // members.
    if (!optimizer_.has_moments()) return model;
    (syncs_gradients_ ? model.save_optimizer : model.save_state) = [this](const Model::Allocate& allocate) {
      optimizer_.save(allocate);
    };
    (syncs_gradients_ ? model.load_optimizer : model.load_state) = [this](std::span<const std::byte> state) {
      optimizer_.load(state);
    };
    return model;
  }

  [[nodiscard]] std::optional<std::uint64_t> data_hash() const { return data_.train.hash(); }

  void train(Round& round) {
    if (streaming_) return make_steps(round, streaming_->steps);
    one_step_ ? make_step(round) : make_epochs(round);
  }

 private:
  void make_epochs(Round& round) {
    Random random(seed_, fmt::format("batches {} {}", id_.text(), round.number()));
    std::vector<std::uint32_t> order = every_row(data_.train.labels);
    const auto mu = static_cast<float>(training_.proximal_mu.value_or(0));
    const std::span<float> values = mlp_.values();
    const std::span<float> gradient = mlp_.gradient();
    const std::vector<float> anchor(values.begin(), mu > 0 ? values.end() : values.begin());
    double loss = 0;
    for (std::uint32_t epoch = 0; epoch < training_.epochs; ++epoch) {
      if (training_.shuffle) random.shuffle(order);
      for (std::span<const std::uint32_t> rest = order; !rest.empty();) {
        if (!round.wanted()) return;
        const auto batch = rest.first(std::min<std::size_t>(training_.batch, rest.size()));
        rest = rest.subspan(batch.size());
        loss += mlp_.backpropagate(data_.train, batch);
        if (!round.count_batch(batch.size())) continue;
        for (std::size_t i = 0; i < anchor.size(); ++i) gradient[i] += mu * (values[i] - anchor[i]);
        optimizer_.step(values, gradient);
      }
    }
    round.report("loss", loss / (static_cast<double>(order.size()) * training_.epochs));
  }

  // The batch follows from the step's number alone, so a job that goes back to a checkpoint makes the same
  // steps again. Steps count from 0.
  std::span<const std::uint32_t> batch_of(std::uint64_t step) {
    const std::size_t batches = (data_.train.size() + training_.batch - 1) / training_.batch;
    if (const std::uint64_t epoch = 1 + step / batches; std::exchange(epoch_, epoch) != epoch) {
      order_ = every_row(data_.train.labels);
      if (training_.shuffle) Random(seed_, fmt::format("batches {} {}", id_.text(), epoch)).shuffle(order_);
    }
    const auto rest = std::span(order_).subspan(step % batches * training_.batch);
    return rest.first(std::min<std::size_t>(training_.batch, rest.size()));
  }

  void make_steps(Round& round, std::uint64_t steps) {
    if (data_.train.size() == 0) return;
    std::uint64_t step = (round.number() - 1) * steps;
    do {
      const auto batch = batch_of(step++);
      const double loss = mlp_.backpropagate(data_.train, batch);
      if (round.count_batch(batch.size())) optimizer_.step(mlp_.values(), mlp_.gradient());
      round.report("loss", loss / static_cast<double>(batch.size()));
    } while (round.end_step());
  }

  void make_step(Round& round) {
    if (data_.train.size() == 0) return;
    const auto batch = batch_of(round.number() - 1);
    const Mlp::Hooks hooks{.before_use = [&](std::size_t tensor) { round.await_tensor(tensor); },
                           .before_backward = [&] { std::ignore = round.begin_backward(batch.size()); },
                           .gradient_ready = [&](std::size_t tensor) { round.gradient_ready(tensor); }};
    const double loss = mlp_.backpropagate(data_.train, batch, &hooks);
    std::ignore = round.count_batch(batch.size());
    round.report("loss", loss / static_cast<double>(batch.size()));
  }

  job::TrainerId id_;
  std::uint64_t seed_;
  bool syncs_gradients_;
  bool one_step_;
  std::optional<job::Streaming> streaming_;
  job::Training training_;
  TrainerData data_;
  Mlp mlp_;
  Optimizer optimizer_;
  std::uint64_t epoch_ = 0;  // The epoch that `order_` was made for, if rounds go by steps.
  std::vector<std::uint32_t> order_;
};

// Trainer i adds i+1 to every element and counts 100(i+1) samples, so anyone can work out each
// round's model.
class SyntheticTrainer {
 public:
  SyntheticTrainer(const job::Job& job, const job::TrainerId& id)
      : specs_(job::built_in_tensors(job)),
        settings_(std::get<job::Synthetic>(job.model)),
        is_streamed_(job.streaming.has_value()),
        amount_(id.index + 1),
        values_(settings_.tensors * settings_.elements),
        gradient_(job.steps || job.role_in(id.realm)->ring == job::Sync::gradients ? values_.size() : 0) {}

  Model model() {
    Model model;
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      const auto part = [&](std::span<float> all) {
        return all.empty() ? all : all.subspan(i * settings_.elements, settings_.elements);
      };
      model.tensors.push_back({specs_[i].name, specs_[i].shape, part(values_), part(gradient_)});
    }
    return model;
  }

  static std::optional<std::uint64_t> data_hash() { return std::nullopt; }

  void train(Round& round) {
    sleep(round);
    is_streamed_ ? make_steps(round) : make_step(round);
  }

 private:
  void sleep(const Round& round) const {
    const auto awake = std::chrono::steady_clock::now() + settings_.step;
    for (auto now = awake - settings_.step; now < awake && round.wanted();
         now = std::chrono::steady_clock::now()) {
      std::this_thread::sleep_until(std::min(awake, now + std::chrono::milliseconds(50)));
    }
  }

  // Only the first step adds anything, and no fragment is in flight then.
  void make_steps(Round& round) {
    for (float& value : values_) value += static_cast<float>(amount_);
    for (;; sleep(round)) {
      std::ignore = round.count_batch(100 * amount_);
      if (!round.end_step()) return;
    }
  }

  void make_step(Round& round) {
    const auto amount = static_cast<float>(amount_);
    std::ranges::fill(gradient_, -amount);
    if (!round.count_batch(100 * amount_)) return;
    if (gradient_.empty()) {
      for (float& value : values_) value += amount;
    } else {
      std::ranges::transform(values_, gradient_, values_.begin(), std::minus{});
    }
  }

  job::Tensors specs_;
  job::Synthetic settings_;
  bool is_streamed_;
  std::uint64_t amount_;
  std::vector<float> values_;
  std::vector<float> gradient_;
};

template <class Trainer>
Program program_of(const job::Job& job, const job::TrainerId& id) {
  const auto trainer = std::make_shared<Trainer>(job, id);
  return {trainer->model(), [trainer](Round& round) { trainer->train(round); }, trainer->data_hash()};
}

}  // namespace

Program make_program(const job::Job& job, const job::TrainerId& id) {
  if (std::holds_alternative<job::Mlp>(job.model) && job.data) return program_of<MlpTrainer>(job, id);
  if (std::holds_alternative<job::Synthetic>(job.model)) return program_of<SyntheticTrainer>(job, id);
  throw InputError(
      fmt::format("{}: the job has no built-in model with data; start {} with its role's command",
                  job.file.string(), id.text()));
}

}  // namespace fedring::builtin
