#include "uplink/assembly.hpp"

#include <utility>

#include "channels/framing/slice_link.hpp"

namespace fedring::uplink {
namespace {

using channels::Callback;
using tensor::Buffer;
using update::Slice;

void decrypt_in_place(const Assembly::Arrival& arrival, const trust::CipherKey& key) {
  channels::cipher_for(key, arrival.slice, arrival.is_encoded)
      .apply(arrival.bytes.bytes(), arrival.bytes.bytes());
}

/// A slice is received at its place in the model's buffer, and is decrypted there on another thread.
class LocalAssembly final : public Assembly {
 public:
  LocalAssembly(Buffer live, Buffer base, Offload offload)
      : live_(std::move(live)), base_(std::move(base)), offload_(std::move(offload)) {}

  Buffer place_for(const Slice& slice) override { return live_.slice(slice.offset, slice.bytes); }

  void add(const Arrival& arrival, const Callback& done) override {
    decode(arrival, live_, base_);
    done();
  }

  Arrival set_aside(const Arrival& arrival, const Callback& done) override {
    done();
    return arrival;
  }

  void decrypt(std::vector<Arrival> arrivals, const trust::CipherKey& key, const Callback& done) override {
    const auto decrypt_all = [arrivals = std::move(arrivals), key, live = live_, base = base_] {
      for (const Arrival& arrival : arrivals) {
        decrypt_in_place(arrival, key);
        decode(arrival, live, base);
      }
    };
    offload_(decrypt_all, done);
  }

 private:
  static void decode(const Arrival& arrival, const Buffer& live, const Buffer& base) {
    if (!arrival.is_encoded) return;
    const Slice& slice = arrival.slice;
    add_decoded(slice, live.bytes().subspan(slice.offset, slice.bytes),
                base.bytes().subspan(slice.offset, slice.bytes), arrival.bytes.bytes());
  }

  Buffer live_;
  Buffer base_;
  Offload offload_;
};

/// A slice passes through this process to the ranks that hold it. An encrypted slice waits at those ranks,
/// and comes back here to be decrypted.
class ShardedAssembly final : public Assembly {
 public:
  ShardedAssembly(std::shared_ptr<update::Store> live, std::shared_ptr<update::Store> base)
      : live_(std::move(live)), base_(std::move(base)) {}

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
    arrival.is_encoded ? done() : live_->write(arrival.slice.offset, arrival.bytes, done);
    return arrival.is_encoded ? arrival : Arrival{arrival.slice};
  }

  void decrypt(std::vector<Arrival> arrivals, const trust::CipherKey& key, const Callback& done) override {
    const std::size_t count = arrivals.size();
    const auto batch = std::make_shared<Batch>(Batch{std::move(arrivals), key, count, done});
    for (int i = 0; i < slices_at_a_time; ++i) decrypt_next(batch);
  }

 private:
  static constexpr int slices_at_a_time = 4;

  struct Batch {
    std::vector<Arrival> waiting;
    trust::CipherKey key;
    std::size_t unfinished = 0;
    Callback done;
  };

  void decrypt_next(const std::shared_ptr<Batch>& batch) {
    if (batch->waiting.empty()) return;
    Arrival arrival = std::move(batch->waiting.back());
    batch->waiting.pop_back();
    if (!arrival.is_encoded) arrival.bytes = place_for(arrival.slice);
    const Callback finish = alive_.wrap([this, batch, arrival] {
      decrypt_in_place(arrival, batch->key);
      add(arrival,
          alive_.wrap([this, batch] { --batch->unfinished == 0 ? batch->done() : decrypt_next(batch); }));
    });
    arrival.is_encoded ? finish() : live_->read(arrival.slice.offset, arrival.bytes, finish);
  }

  std::shared_ptr<update::Store> live_;
  std::shared_ptr<update::Store> base_;
  tensor::Pool slices_;
  channels::CancellationGuard alive_;
};

}  // namespace

std::unique_ptr<Assembly> Assembly::of(update::Model model, update::Model base, Offload offload) {
  if (model.whole) return std::make_unique<ShardedAssembly>(std::move(model.whole), std::move(base.whole));
  return std::make_unique<LocalAssembly>(std::move(model.live), std::move(base.live), std::move(offload));
}

}  // namespace fedring::uplink
