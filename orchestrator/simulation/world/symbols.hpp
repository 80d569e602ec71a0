// A simulation does no arithmetic. A *symbol* stands for the numbers of an update, a gradient or a state, and
// records where they came from. sliced_model.hpp says what stands for a model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "roles/protocol/basics.hpp"
#include "update/update.hpp"

namespace fedring::simulation {

struct Symbol {
  /// Two symbols have equal bits exactly if the real tensors would.
  std::uint64_t bits = 0;
  /// For a delta, the bits of the model that it started from. For a gradient, the bits of the weights and the
  /// optimiser.
  std::uint64_t origin = 0;
  /// Whose samples went in, and how many.
  std::map<roles::TrainerId, std::uint64_t> samples;

  /// For a ring's result, the bits that the uplink's stage has made of it.
  std::optional<std::uint64_t> encoded;
  /// For a mean gradient, how many buckets have been reduced into it.
  std::uint64_t buckets = 0;
  bool finite = true;
  /// For a streaming trainer's state, what `LocalWeights` has saved. The weights' bits are then `origin`.
  std::vector<std::uint64_t> words;

  [[nodiscard]] std::uint64_t total() const {
    std::uint64_t sum = 0;
    for (const auto& [trainer, count] : samples) sum += count;
    return sum;
  }
};

struct WeightedSymbol {
  Symbol delta;
  double weight = 0;
  roles::BaseVersion base_version;  ///< The version that the delta was committed for.
};

/// The real type of some tensors, with a symbol in place of their numbers.
template <class Tensors>
struct WithSymbol : Tensors {
  Symbol symbol;
};

template <class Tensors>
std::shared_ptr<const Tensors> handle_on(Symbol symbol, Tensors tensors = {}) {
  return std::make_shared<WithSymbol<Tensors>>(WithSymbol<Tensors>{std::move(tensors), std::move(symbol)});
}

/// The handle must be from `handle_on`.
template <class Tensors>
const Symbol& symbol_in(const std::shared_ptr<const Tensors>& handle) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-static-cast-downcast)
  return static_cast<const WithSymbol<Tensors>&>(*handle).symbol;
}

/// Combines two sets of bits. The result depends on their order, as floating-point sums do.
inline std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t product = (a * 31 + b + 1) * 0x9E3779B97F4A7C15;
  return product ^ (product >> 29U);
}

/// What every trainer's evaluation gives for the model with these bits.
inline double score_of(std::uint64_t bits) { return static_cast<double>(mix(bits, 0) % 1000); }

}  // namespace fedring::simulation
