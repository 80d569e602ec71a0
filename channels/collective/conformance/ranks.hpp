// Runs the members of a ring as forked processes, with no broker, for checks and benchmarks.
#pragma once

#include "channels/collective/backends.hpp"

namespace fedring::channels::conformance {

struct Trial {
  job::Backend backend = job::Backend::tcp;
  std::size_t size = 1;
  bool on_gpu = false;  ///< Where the buffers are.
  Duration patience = std::chrono::seconds(30);
};

/// One member's process. Its calls block.
class TrialMember {
 public:
  struct SharedState;

  TrialMember(const Trial& trial, std::size_t rank, SharedState& shared);

  [[nodiscard]] const Trial& trial() const { return trial_; }
  [[nodiscard]] std::size_t rank() const { return rank_; }
  /// The number of members in the present view.
  [[nodiscard]] std::size_t size() const { return size_; }
  Loop& loop() { return loop_; }
  const std::shared_ptr<tensor::Device>& device() { return device_; }
  tensor::Engine& engine() { return *engine_; }
  Collective& ring() { return *ring_; }

  /// Forms a new view of the first `size` ranks, once they have all made this call. A hierarchical view has
  /// three hosts.
  void form(std::size_t size);
  /// A barrier among the view's members, which does not use the ring.
  void meet();
  Outcome await(const Handle& handle);
  /// Throws RunError if the operation fails.
  Outcome complete(const Handle& handle);
  /// At rank 0, adds a figure to what `run_ranks` returns.
  void record(double figure);
  /// Ends the process as kill -9 does. `run_ranks` does not count that as a failure.
  [[noreturn]] void die();

 private:
  Trial trial_;
  std::size_t rank_;
  std::size_t size_;
  SharedState& shared_;
  std::uint64_t view_ = 0;
  std::uint64_t meetings_ = 0;
  Loop loop_;
  std::shared_ptr<tensor::Device> device_;
  std::unique_ptr<tensor::Engine> engine_;
  Backends backends_;
  std::unique_ptr<Collective> ring_;
};

/// Forks the ranks, which run `body` in a first view of them all. Throws RunError with the cause if a rank
/// throws, crashes or takes more than five minutes. The caller must have one thread, and must not have opened
/// a GPU.
std::vector<double> run_ranks(const Trial& trial, const std::function<void(TrialMember&)>& body);

}  // namespace fedring::channels::conformance
