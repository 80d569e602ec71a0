#include "uplink/assembly.hpp"

#include <utility>

#include "channels/framing/slice_link.hpp"
#include "tensor/copy.hpp"

namespace fedring::uplink {
namespace {

using channels::Callback;
using tensor::Buffer;
using update::Slice;

tensor::Out part_of(const Buffer& live, const Slice& slice) {
  return live.bytes().subspan(slice.offset, slice.bytes);
}

/// A slice is received at its place in the model's buffer, and is revealed there on another thread.
class LocalAssembly final : public Assembly {
 public:
  LocalAssembly(Buffer live, Buffer base, Offload offload)
      : live_(std::move(live)), base_(std::move(base)), offload_(std::move(offload)) {}

  Buffer place_for(const Slice& slice) override { return live_.slice(slice.offset, slice.bytes); }

  void add(const Arrival& arrival, const Callback& done) override {
    const Slice& slice = arrival.slice;
    if (arrival.is_encoded)
      add_decoded(slice, part_of(live_, slice), part_of(base_, slice), arrival.bytes.bytes());
    done();
  }

  Arrival set_aside(const Arrival& arrival, const Callback& done) override {
    done();
    return arrival;
  }

  void reveal(std::vector<Arrival> arrivals, Reveal how, const Callback& done) override {
    const auto reveal_all = [arrivals = std::move(arrivals), how = std::move(how), live = live_,
                             base = base_] {
      for (const Arrival& arrival : arrivals)
        how(arrival, part_of(live, arrival.slice),
            arrival.is_encoded ? part_of(base, arrival.slice) : tensor::Out{});
    };
    offload_(reveal_all, done);
  }

  void keep(std::vector<Slice> slices, const Callback& done) override {
    const auto copy_all = [slices = std::move(slices), live = live_, base = base_] {
      if (live.bytes().data() == base.bytes().data()) return;
      for (const Slice& slice : slices) tensor::copy(part_of(base, slice), part_of(live, slice).begin());
    };
    offload_(copy_all, done);
  }

 private:
  Buffer live_;
  Buffer base_;
  Offload offload_;
};

/// A slice passes through this process to the ranks that hold it. A slice that is set aside waits at those
/// ranks, and comes back here to be revealed.
class ShardedAssembly final : public Assembly {
 public:
  ShardedAssembly(std::shared_ptr<update::ModelStore> live, std::shared_ptr<update::ModelStore> base,
                  Offload offload)
      : live_(std::move(live)), base_(std::move(base)), offload_(std::move(offload)) {}

  Buffer place_for(const Slice& slice) override {
    return slices_.take(channels::chunk_bytes).slice(0, slice.bytes);
  }

  void add(const Arrival& arrival, const Callback& done) override {
    if (!arrival.is_encoded) return live_->write(arrival.slice.offset, arrival.bytes, done);
    const Buffer before = place_for(arrival.slice);
    // The slice counts as arrived, so it must reach the ranks even if its connection has ended by now.
    base_->read(arrival.slice.offset, before,
                [live = live_, arrival, before, next = place_for(arrival.slice), done] {
                  add_decoded(arrival.slice, next.bytes(), before.bytes(), arrival.bytes.bytes());
                  live->write(arrival.slice.offset, next, done);
                });
  }

  Arrival set_aside(const Arrival& arrival, const Callback& done) override {
    if (arrival.is_compressed()) {
      done();
      return arrival;
    }
    live_->write(arrival.slice.offset, arrival.bytes, done);
    return {arrival.slice, arrival.is_encoded};
  }

  void reveal(std::vector<Arrival> arrivals, Reveal how, const Callback& done) override {
    const std::size_t count = arrivals.size();
    const auto batch = std::make_shared<Batch>(Batch{std::move(arrivals), std::move(how), count, done});
    for (int i = 0; i < slices_at_a_time; ++i) reveal_next(batch);
  }

  void keep(std::vector<Slice> slices, const Callback& done) override {
    if (live_ == base_) return offload_([] {}, done);
    keep_next(std::make_shared<std::vector<Slice>>(std::move(slices)), done);
  }

 private:
  static constexpr int slices_at_a_time = 4;

  struct Batch {
    std::vector<Arrival> waiting;
    Reveal how;
    std::size_t unfinished = 0;
    Callback done;
  };

  // One slice at a time, since each rank copies on its protocol's thread.
  void keep_next(const std::shared_ptr<std::vector<Slice>>& slices, const Callback& done) {
    const Slice slice = slices->back();
    slices->pop_back();
    live_->copy(*base_, slice.offset, slice.bytes,
                alive_.wrap([this, slices, done] { slices->empty() ? done() : keep_next(slices, done); }));
  }

  void reveal_next(const std::shared_ptr<Batch>& batch) {
    if (batch->waiting.empty()) return;
    Arrival arrival = std::move(batch->waiting.back());
    batch->waiting.pop_back();
    const std::uint64_t offset = arrival.slice.offset;
    const Buffer next = place_for(arrival.slice);
    const Buffer before = arrival.is_encoded ? place_for(arrival.slice) : Buffer{};
    if (!arrival.is_compressed()) arrival.bytes = next;

    const Callback go_on =
        alive_.wrap([this, batch] { --batch->unfinished == 0 ? batch->done() : reveal_next(batch); });
    const Callback write = alive_.wrap([=, this] { live_->write(offset, next, go_on); });
    const Callback work = alive_.wrap([=, this, how = batch->how] {
      offload_([=] { how(arrival, next.bytes(), before.bytes()); }, write);
    });
    const Callback read_base =
        alive_.wrap([=, this] { before.empty() ? work() : base_->read(offset, before, work); });
    arrival.is_compressed() ? read_base() : live_->read(offset, next, read_base);
  }

  std::shared_ptr<update::ModelStore> live_;
  std::shared_ptr<update::ModelStore> base_;
  Offload offload_;
  tensor::Pool slices_;
  channels::CancellationGuard alive_;
};

}  // namespace

std::unique_ptr<Assembly> Assembly::of(update::Model model, update::Model base, Offload offload) {
  if (model.whole)
    return std::make_unique<ShardedAssembly>(std::move(model.whole), std::move(base.whole),
                                             std::move(offload));
  return std::make_unique<LocalAssembly>(std::move(model.live), std::move(base.live), std::move(offload));
}

}  // namespace fedring::uplink
