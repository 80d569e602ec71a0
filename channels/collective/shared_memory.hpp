// The collective for members on one host.
//
// A buffer goes through the shared memory in *slices*. Each slice has one *piece* for every member, and a
// member has a *slot* of shared memory for each slice that is under way. For a slice, each member
//
//   1. *publishes* in its slot its terms of the other members' pieces,
//   2. *combines* all terms of its own piece, and
//   3. *collects* the other members' results.
//
// So each sum is made once. A result overwrites the next member's term, in that member's slot. Cores that
// share no cache are slow to hand each other a cache line, and those lines have just come to this core.
// In an all-to-all, a member's piece is the next part of the parcel for that member.
#pragma once

#include "channels/collective/sequenced.hpp"
#include "channels/collective/shared_segment.hpp"

namespace fedring::channels {

class SharedMemory final : public Sequenced {
 public:
  /// `group` has the ranks on this host, in order. `control` is a ring of the whole view, and all its members
  /// must construct a SharedMemory at the same point. Ranks in calls and failures are the view's.
  SharedMemory(Loop& loop, std::unique_ptr<Collective> control, std::vector<std::size_t> group,
               std::size_t rank);
  ~SharedMemory() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override { return run({reduction}); }
  /// Like `allreduce`, except that only the output of the group's first member is filled.
  Handle reduce(const Reduction& reduction) { return run({.reduction = reduction, .collects = own_ == 0}); }
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;

 private:
  using Counter = std::atomic<std::uint64_t> SharedSegment::Counters::*;

  struct Call {
    Reduction reduction;
    std::optional<std::size_t> source;  // A broadcast's source, as an index into `group_`.
    bool collects = true;
    std::optional<Shuffle> shuffle;
    std::uint64_t slices = divide_up(reduction.output.size(), SharedSegment::slice_bytes);
    std::uint64_t first = 0;  // The call's range of slices, counted from the start of the view.
    std::uint64_t end = 0;
  };
  struct Piece {
    std::size_t in_slot;
    std::size_t in_buffer;
    std::size_t bytes;
  };

  void on_peer_records(const std::vector<std::string>& records);
  void attach(const std::optional<Descriptor>& received);
  Handle run(Call call);
  void work();
  bool advance(const Call& call);
  [[nodiscard]] bool all_reached(Counter counter, std::uint64_t count) const;
  void count(Counter counter);
  void sleep();
  void wake();
  void check_on_others();
  void stop() override;

  [[nodiscard]] Piece piece_of(const Call& call, std::uint64_t slice, std::size_t member) const;
  [[nodiscard]] std::size_t parcel_piece_bytes() const;
  [[nodiscard]] tensor::Out part_of(const tensor::Buffer& parcel, const Call& call,
                                    std::uint64_t slice) const;
  [[nodiscard]] static std::uint64_t signature_of(const Call& call);
  [[nodiscard]] tensor::Out term_of(std::size_t member, std::uint64_t slice, const Piece& piece) const;
  static void deliver(const Call& call, const Piece& piece, tensor::In result);
  void publish(const Call& call, std::uint64_t slice);
  void combine(const Call& call, std::uint64_t slice);
  void collect(const Call& call, std::uint64_t slice);

  std::unique_ptr<Collective> control_;
  std::vector<std::size_t> group_;
  std::size_t own_;     // This member's index in `group_`.
  bool spins_ = false;  // Whether to spin before sleeping. Each member needs a core for that.
  Doorbell doorbell_;
  std::vector<std::string> doorbells_;
  bool listening_ = false;
  Timer watchdog_;
  std::optional<SharedSegment> segment_;
  std::optional<Call> call_;
};

}  // namespace fedring::channels
