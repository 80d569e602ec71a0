// The collective for members on one host.
//
// A buffer goes through in *slices*, and each slice has a *piece* for every member. A member *stages* its
// terms of the others' pieces in its slot, *combines* all terms of its own piece, and then *collects* the
// others' results. So each sum is made once. A result replaces the term of the next member, in that one's
// slot: cores that share no cache are slow to hand each other a line, and that line has just come over.
// In an all-to-all, a piece is the next part of the parcel for that member.
#pragma once

#include "channels/collective/sequenced.hpp"
#include "channels/collective/shared_segment.hpp"

namespace fedring::channels {

class SharedMemory final : public Sequenced {
 public:
  /// `group` has the ranks on this host, in order. All members of `control`, a ring of the whole view, make
  /// one of these at the same point. Ranks in calls and failures are the view's.
  SharedMemory(Loop& loop, std::unique_ptr<Collective> control, std::vector<std::size_t> group,
               std::size_t rank);
  ~SharedMemory() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override { return run({reduction}); }
  /// The same, except that only the first member's output is filled.
  Handle reduce(const Reduction& reduction) { return run({.reduction = reduction, .collects = own_ == 0}); }
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;

 private:
  using Counter = std::atomic<std::uint64_t> SharedSegment::Counters::*;

  struct Call {
    Reduction reduction;
    std::optional<std::size_t> source;  // Of a broadcast, as a place in the group.
    bool collects = true;
    std::optional<Shuffle> shuffle;
    std::uint64_t slices = divide_up(reduction.output.size(), SharedSegment::slice_bytes);
    std::uint64_t first = 0;  // Its slices, counted over the view.
    std::uint64_t end = 0;
  };
  struct Piece {
    std::size_t in_slot;
    std::size_t in_buffer;
    std::size_t bytes;
  };

  void meet(const std::vector<std::string>& records);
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
  void stage(const Call& call, std::uint64_t slice);
  void combine(const Call& call, std::uint64_t slice);
  void collect(const Call& call, std::uint64_t slice);

  std::unique_ptr<Collective> control_;
  std::vector<std::size_t> group_;
  std::size_t own_;     // The place in the group.
  bool spins_ = false;  // Only if each member can have a core.
  Doorbell doorbell_;
  std::vector<std::string> doorbells_;
  bool listening_ = false;
  Timer watchman_;
  std::optional<SharedSegment> segment_;
  std::optional<Call> call_;
};

}  // namespace fedring::channels
