// How a program shows its model to fedring. This header is public.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensor/dtype.hpp"
#include "trainer/api/metrics.hpp"

namespace fedring {

/// A view of the caller's numbers.
struct Memory {
  Memory() = default;

  /// `steps` are the strides in elements, one for each axis. Without them the numbers are packed in row-major
  /// order.
  Memory(void* numbers, Dtype type, std::size_t elements, std::vector<std::int64_t> steps = {})
      : first(numbers), dtype(type), count(elements), strides(std::move(steps)) {}

  /// From a vector, an array or a span.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  Memory(Range&& numbers)  // NOLINT(bugprone-forwarding-reference-overload): a Memory is no range.
      : Memory(std::ranges::data(numbers), dtype_of<std::ranges::range_value_t<Range>>(),
               std::ranges::size(numbers)) {}

  void* first = nullptr;
  Dtype dtype = Dtype::f32;
  std::size_t count = 0;
  std::vector<std::int64_t> strides;
  /// The CUDA device, or none for host memory. All of a model's tensors are on the same device.
  std::optional<int> device;
  std::shared_ptr<const void> owner;  ///< Keeps the memory alive, if the library has allocated it.
};

/// Says that a tensor is only some rows of a larger one, which is cut along its first axis.
struct TensorShard {
  std::uint64_t first_row = 0;
  std::uint64_t all_rows = 0;
};

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;
  Memory values;
  Memory gradient;  ///< Needed only for float parameters, and only where gradients are synced.
  Kind kind = Kind::parameter;
  std::vector<std::string> aliases;  ///< The other names of a tied tensor, for matching model.init.
  /// Clear this flag if a batch did not reach this tensor. A reduction sets the flag if any member's batch
  /// did.
  bool has_gradient = true;
  /// The tensor's type in model.safetensors, if fedring has no arithmetic for that type. With "C64", `values`
  /// are fp32 and `shape` ends in 2. With a float8 type such as "F8_E4M3", `values` are bytes.
  std::optional<std::string> stored_as;
  /// Marks a frozen tensor that the program adds to and later subtracts from, as a LoRA layer does to
  /// evaluate. The library undoes the rounding error that this leaves.
  bool is_merged_into = false;
  /// For a rank of a `ProcessGroup`. `shape` and `values` are then of this rank's rows, which may be none.
  std::optional<TensorShard> shard;
  /// If the tensor belongs to a PEFT adapter, its name in that adapter's file, for model.init and exports.
  std::optional<std::string> adapter_name;
};

/// A table from any key to a row of floats. No trainer needs to hold all rows. docs/embeddings.md explains
/// it.
struct Embedding {
  enum class Placement : std::uint8_t { ring, aggregator };
  enum class Keep : std::uint8_t { recent, frequent };

  std::string name;
  std::size_t dim = 0;
  Placement placement = Placement::ring;
  /// The standard deviation of the normal distribution that a new row is drawn from. It may be 0.
  double deviation = 0.05;
  std::string optimizer;  ///< "sgd", "adagrad" or "adam". By default, Adagrad with an lr of 0.05.
  std::map<std::string, double> settings;  ///< The optimiser's settings.
  /// The rows never leave the realm, and are saved there.
  bool local = false;
  std::uint64_t max_rows = 0;  ///< 0 for no limit.
  Keep keep = Keep::recent;    ///< Which rows stay when there are more than `max_rows`.
  /// Factors of the learning rate, by round. The factor is linear between these rounds, and level outside
  /// them.
  std::map<std::uint64_t, double> schedule;
};

struct Evaluation {
  std::uint64_t samples = 0;
  std::map<std::string, double> metrics;  ///< Means over the samples.
  std::map<std::string, PooledMetric> pooled;
};

/// Trainers of one realm whose training has collectives of its own. They are admitted and dropped together,
/// and always see the same round.
struct ProcessGroup {
  std::uint32_t rank = 0;  ///< Also the trainer's index.
  std::uint32_t size = 1;
  /// The ranks average their gradients themselves, so the ring syncs only weights. Shards require it.
  bool syncs_gradients = true;
  /// Returns every rank's bytes, by rank. All ranks call it together, in `join` and between rounds.
  std::function<std::vector<std::string>(const std::string&)> all_gather;
};

/// All callbacks are optional. A state of no bytes is never loaded.
struct Model {
  /// Returns that many bytes, aligned to 64. Fill them before the callback returns.
  using Allocate = std::function<std::span<std::byte>(std::size_t)>;

  std::vector<Tensor> tensors;
  /// Set this flag if the program calls `Round::await_tensor` before it first uses each tensor in a round.
  bool awaits_tensors = false;
  /// Called whenever the tensors hold a new global model. If a round is one step, it is called only for the
  /// models that are checkpointed.
  std::function<Evaluation()> evaluate;
  /// `save_optimizer` is called after each round. If the ring syncs gradients, a member that joins late or
  /// runs out of data early loads the state of a member that made every step. If the ring syncs weights, only
  /// a joiner loads another member's state. The state is also saved at the site, and loaded after a restart.
  std::function<void(const Allocate&)> save_optimizer;
  std::function<void(std::span<const std::byte>)> load_optimizer;
  /// Called after a round that left NaN or Inf in a parameter. If they stayed in the optimiser's moments,
  /// they would spoil every later round.
  std::function<void()> reset_optimizer;
  std::vector<Embedding> embeddings;
  /// Save and load the state that never leaves this trainer, such as its random generators and its place in
  /// the data. After a restart, this state is loaded before the optimiser's. The library saves local tensors
  /// itself, if they have `values`.
  std::function<void(const Allocate&)> save_state;
  std::function<void(std::span<const std::byte>)> load_state;
  /// The names of the data's columns, in the order of the model's inputs. A site whose columns differ from
  /// the job's is refused.
  std::vector<std::string> columns;
  std::optional<ProcessGroup> process_group;
  /// The texts of config.json and its like, by file name, for `fedring export --format hf`. They go to the
  /// aggregator if they have at most 256 KiB.
  std::map<std::string, std::string> config;
};

}  // namespace fedring
