// Where a process has the model's frozen tensors. No process keeps a copy of them in memory: a trainer has
// them in the user's own tensors, and an aggregator in a file. They are known by their digest, and are read
// or written a piece at a time, when another process lacks them or this one does.
#pragma once

#include "channels/runtime/loop.hpp"
#include "update/store.hpp"

namespace fedring::uplink {

class FrozenStore : public update::Store {
 public:
  /// 0 if there are no frozen tensors here, or while they are being replaced.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  /// All of the frozen tensors with this digest have been written.
  void set_digest(std::uint64_t digest) { digest_ = digest; }

  /// Whether any of the tensors that this process began with have been written over.
  [[nodiscard]] bool is_overwritten() const { return is_overwritten_; }
  /// Whether a read would have to wait for a program's training.
  [[nodiscard]] virtual bool is_busy() const { return false; }

  void write(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) final {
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

}  // namespace fedring::uplink
