#include "trainer/builtin/programs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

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
        training_(job.training),
        data_(load_data(job, id)),
        mlp_(job::built_in_tensors(job), job.seed),
        optimizer_(training_.optimizer, mlp_.values().size()) {}

  Model model() {
    Model model{.tensors = mlp_.tensors(),
                .evaluate = [this] { return data_.test ? mlp_.evaluate(*data_.test) : Evaluation{}; },
                .reset_optimizer = [this] { optimizer_.reset(); }};
    if (syncs_gradients_) {  // It has no schedule, so in a ring that syncs weights a newcomer needs nothing.
      model.save_optimizer = [this](const Model::Allocate& allocate) { optimizer_.save(allocate); };
      model.load_optimizer = [this](std::span<const std::byte> state) { optimizer_.load(state); };
    }
    return model;
  }

  void train(Round& round) {
    Random random(seed_, fmt::format("batches {} {}", id_.text(), round.number()));
    std::vector<std::uint32_t> order = every_row(data_.train.labels);
    double loss = 0;
    for (std::uint32_t epoch = 0; epoch < training_.epochs; ++epoch) {
      if (training_.shuffle) random.shuffle(order);
      for (std::span<const std::uint32_t> rest = order; !rest.empty();) {
        if (!round.wanted()) return;
        const auto batch = rest.first(std::min<std::size_t>(training_.batch, rest.size()));
        rest = rest.subspan(batch.size());
        loss += mlp_.backpropagate(data_.train, batch);
        if (round.count_batch(batch.size())) optimizer_.step(mlp_.values(), mlp_.gradient());
      }
    }
    round.report("loss", loss / (static_cast<double>(order.size()) * training_.epochs));
  }

 private:
  job::TrainerId id_;
  std::uint64_t seed_;
  bool syncs_gradients_;
  job::Training training_;
  TrainerData data_;
  Mlp mlp_;
  Optimizer optimizer_;
};

// Trainer i adds i+1 to every element and counts 100(i+1) samples, so anyone can work out each round's model.
class SyntheticTrainer {
 public:
  SyntheticTrainer(const job::Job& job, const job::TrainerId& id)
      : specs_(job::built_in_tensors(job)),
        settings_(std::get<job::Synthetic>(job.model)),
        amount_(id.index + 1),
        values_(settings_.tensors * settings_.elements),
        gradient_(job.role_in(id.realm)->ring == job::Sync::gradients ? values_.size() : 0) {}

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

  void train(Round& round) {
    const auto awake = std::chrono::steady_clock::now() + settings_.step;
    for (auto now = awake - settings_.step; now < awake && round.wanted();
         now = std::chrono::steady_clock::now()) {
      std::this_thread::sleep_until(std::min(awake, now + std::chrono::milliseconds(50)));
    }
    const auto amount = static_cast<float>(amount_);
    std::ranges::fill(gradient_, -amount);
    if (!round.count_batch(100 * amount_)) return;
    if (gradient_.empty()) {
      for (float& value : values_) value += amount;
    } else {
      std::ranges::transform(values_, gradient_, values_.begin(), std::minus{});
    }
  }

 private:
  job::Tensors specs_;
  job::Synthetic settings_;
  std::uint64_t amount_;
  std::vector<float> values_;
  std::vector<float> gradient_;
};

template <class Trainer>
Program program_of(const job::Job& job, const job::TrainerId& id) {
  const auto trainer = std::make_shared<Trainer>(job, id);
  return {trainer->model(), [trainer](Round& round) { trainer->train(round); }};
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
