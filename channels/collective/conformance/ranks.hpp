// The members of a ring as processes of their own, with no broker, for checks and benchmarks.
#pragma once

#include "channels/collective/backends.hpp"

namespace fedring::channels::conformance {

struct Trial {
  job::Backend backend = job::Backend::tcp;
  std::size_t size = 1;
  bool on_gpu = false;  ///< Where the buffers are.
  Duration patience = std::chrono::seconds(30);
};

/// One process's end. Its calls block.
class Rank {
 public:
  struct Board;

  Rank(const Trial& trial, std::size_t rank, Board& board);

  [[nodiscard]] const Trial& trial() const { return trial_; }
  [[nodiscard]] std::size_t rank() const { return rank_; }
  /// Of the present view.
  [[nodiscard]] std::size_t size() const { return size_; }
  Loop& loop() { return loop_; }
  const std::shared_ptr<tensor::Device>& device() { return device_; }
  tensor::Engine& engine() { return *engine_; }
  Collective& ring() { return *ring_; }

  /// A new view of the first `size` ranks, once they have all come here. A hierarchical one has three hosts.
  void form(std::size_t size);
  /// Waits for the view's other members, without the ring.
  void meet();
  Outcome await(const Handle& handle);
  /// Throws RunError if the operation fails.
  Outcome complete(const Handle& handle);
  /// Adds to what `run_ranks` returns, at rank 0.
  void record(double figure);
  /// As kill -9 does, but the trial does not count it as a failure.
  [[noreturn]] void die();

 private:
  Trial trial_;
  std::size_t rank_;
  std::size_t size_;
  Board& board_;
  std::uint64_t view_ = 0;
  std::uint64_t meetings_ = 0;
  Loop loop_;
  std::shared_ptr<tensor::Device> device_;
  std::unique_ptr<tensor::Engine> engine_;
  Backends backends_;
  std::unique_ptr<Collective> ring_;
};

/// Forks the ranks, which run `body` in a first view of them all. Throws RunError with the cause if one
/// throws, crashes or takes more than five minutes. The caller has one thread, and has not opened a GPU.
std::vector<double> run_ranks(const Trial& trial, const std::function<void(Rank&)>& body);

}  // namespace fedring::channels::conformance
