// Where a process has the model's frozen tensors. No process keeps a copy of them in memory: a trainer has
// them in the user's own tensors, and an aggregator in a file. They are known by their digest, and are read
// or written a piece at a time, when another process lacks them or this one does.
//
// Calls are made on the loop, and call back on it later. Reads and writes are carried out in order.
#pragma once

#include "channels/runtime/loop.hpp"
#include "update/slices.hpp"

namespace fedring::uplink {

class FrozenStore {
 public:
  virtual ~FrozenStore() = default;

  /// 0 if there are no frozen tensors here, or while they are being replaced.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  /// All of the frozen tensors with this digest have been written.
  void set_digest(std::uint64_t digest) { digest_ = digest; }

  /// Whether any of the tensors that this process began with have been written over.
  [[nodiscard]] bool is_overwritten() const { return is_overwritten_; }
  /// Whether a read would have to wait for a program's training.
  [[nodiscard]] virtual bool is_busy() const { return false; }

  // Offsets are in the frozen layout.
  virtual void read(std::uint64_t offset, const tensor::Buffer& out, channels::Callback done) = 0;
  void write(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) {
    digest_ = 0;
    is_overwritten_ = true;
    overwrite(offset, in, std::move(done));
  }

 protected:
  /// The process begins with the tensors that have this digest.
  void begin_with(std::uint64_t digest) {
    digest_ = digest;
    is_overwritten_ = false;
  }

 private:
  virtual void overwrite(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) = 0;

  std::uint64_t digest_ = 0;
  bool is_overwritten_ = false;
};

/// Gives a slice to a connection, which calls `leaving` when that slice's turn has come.
using SendFrozen =
    std::function<void(const update::Slice&, const tensor::Buffer&, const channels::Callback& leaving)>;

/// Reads each slice when the one before it leaves, so only two are in memory. `store` and `slices` must
/// outlive the connection.
void send_frozen(FrozenStore& store, std::span<const update::Slice> slices, const SendFrozen& send);

}  // namespace fedring::uplink
