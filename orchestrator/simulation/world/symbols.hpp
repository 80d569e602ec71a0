// A simulation has no numbers. A *symbol* stands for a set of tensors, and records where they came from.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "roles/protocol/basics.hpp"

namespace fedring::simulation {

struct Symbol {
  /// Two symbols have equal bits exactly if the real tensors would.
  std::uint64_t bits = 0;
  /// For a delta, the bits of the model that it started from. For a gradient, the bits of the weights and the
  /// optimiser.
  std::uint64_t origin = 0;
  /// Whose samples went in, and how many.
  std::map<roles::TrainerId, std::uint64_t> samples;

  /// For a mean gradient, how many buckets have been reduced into it.
  std::uint64_t buckets = 0;
  bool finite = true;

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

/// The gradient of a pending commit, which the backward pass has yet to produce.
class PendingGradient {
 public:
  void fill(const Symbol& gradient) {
    gradient_ = gradient;
    if (watcher_) watcher_(gradient);
  }
  void watch(std::function<void(const Symbol&)> watcher) {
    watcher_ = std::move(watcher);
    if (gradient_) watcher_(*gradient_);
  }

 private:
  std::optional<Symbol> gradient_;
  std::function<void(const Symbol&)> watcher_;
};

inline const Symbol& symbol_in(const roles::Payload& payload) {
  return std::any_cast<const Symbol&>(payload);
}

/// Combines two sets of bits. The result depends on their order, as floating-point sums do.
inline std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t product = (a * 31 + b + 1) * 0x9E3779B97F4A7C15;
  return product ^ (product >> 29U);
}

/// Error feedback: a compressed delta includes the last residual, and leaves a new one.
inline Symbol with_residual(Symbol delta, const roles::Payload& residual) {
  if (residual.has_value()) delta.bits = mix(delta.bits, symbol_in(residual).bits);
  return delta;
}

inline roles::Payload residual_of(const Symbol& delta, const job::Job& job) {
  return job.compression == job::Compression::none ? roles::Payload() : Symbol{mix(delta.bits, 1)};
}

}  // namespace fedring::simulation
