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
  std::optional<int> device;  ///< The CUDA device, or none for host memory. All tensors are on the same one.
  std::shared_ptr<const void> owner;  ///< Keeps the memory alive, if it is a view that the library made.
};

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;
  Memory values;
  Memory gradient;  ///< Needed only for float parameters, and only where gradients are synced.
  Kind kind = Kind::parameter;
  std::vector<std::string> aliases;  ///< The other names of a tied tensor, for matching model.init.
  /// Clear it if a batch did not reach this tensor. A reduction sets it if any member's batch did.
  bool has_gradient = true;
  /// Its type in model.safetensors, if fedring has no arithmetic for that. With "C64", `values` are fp32 and
  /// `shape` ends in 2. With a float8 type such as "F8_E4M3", `values` are bytes.
  std::optional<std::string> stored_as;
  /// For a frozen tensor that the program adds to and later subtracts from, as a LoRA layer does to evaluate.
  /// The library undoes the rounding that this leaves.
  bool is_merged_into = false;
};

/// A table from any key to a row of floats, of which no trainer holds all. docs/embeddings.md explains it.
struct Embedding {
  enum class Placement : std::uint8_t { ring, aggregator };
  enum class Keep : std::uint8_t { recent, frequent };

  std::string name;
  std::size_t dim = 0;
  Placement placement = Placement::ring;
  double deviation = 0.05;  ///< Of the normal distribution that a new row is drawn from. It may be 0.
  std::string optimizer;    ///< "sgd", "adagrad" or "adam". By default, Adagrad with an lr of 0.05.
  std::map<std::string, double> settings;  ///< The optimiser's.
  bool local = false;                      ///< Its rows never leave the realm, and are saved there.
  std::uint64_t max_rows = 0;              ///< 0 for no limit.
  Keep keep = Keep::recent;                ///< Which rows stay, past that limit.
};

struct Evaluation {
  std::uint64_t samples = 0;
  std::map<std::string, double> metrics;  ///< Means over the samples.
};

/// All callbacks are optional. A state of no bytes is never loaded.
struct Model {
  /// Gives memory of that many bytes, aligned to 64, to be filled before the callback returns.
  using Allocate = std::function<std::span<std::byte>(std::size_t)>;

  std::vector<Tensor> tensors;
  /// Set it if the program calls `Round::await_tensor` before it first uses each tensor in a round.
  bool awaits_tensors = false;
  /// Called whenever the tensors hold a new global model. Where a round is one step, only for checkpoints.
  std::function<Evaluation()> evaluate;
  /// Called after each round. Where the ring syncs gradients, a member that joins late or runs out of data
  /// early loads the state of one that made every step. Where it syncs weights, only a newcomer loads it. The
  /// state is also saved at the site, and loaded after a restart.
  std::function<void(const Allocate&)> save_optimizer;
  std::function<void(std::span<const std::byte>)> load_optimizer;
  /// Called after a round that left NaN or Inf in a parameter. In a moment they would spoil every later
  /// round.
  std::function<void()> reset_optimizer;
  std::vector<Embedding> embeddings;
  /// Likewise for what is this trainer's own and never leaves it, such as its random generators and its place
  /// in the data. After a restart it is loaded first. The library saves local tensors itself, if they have
  /// `values`.
  std::function<void(const Allocate&)> save_state;
  std::function<void(std::span<const std::byte>)> load_state;
  /// The names of the data's columns, in the order of the model's inputs. A site with others is refused.
  std::vector<std::string> columns;
};

}  // namespace fedring
