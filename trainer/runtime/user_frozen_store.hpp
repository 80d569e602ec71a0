// Gives the protocol's thread the frozen tensors in the user's own memory, by way of the user's thread. That
// thread waits before its first round, which is when its tensors are uploaded or replaced. It also waits
// between rounds, which is when a joiner asks for them, unless it has missed a deadline.
#pragma once

#include "trainer/model/frozen_tensors.hpp"
#include "trainer/runtime/mailbox.hpp"
#include "uplink/frozen_store.hpp"

namespace fedring::trainer {

class UserFrozenStore final : public uplink::FrozenStore {
 public:
  /// What is passed by reference must outlive the mailbox's tasks.
  UserFrozenStore(channels::Loop& loop, Mailbox& mailbox, FrozenTensors& tensors, std::uint64_t digest)
      : loop_(loop), mailbox_(mailbox), tensors_(tensors) {
    begin_with(digest);
  }

  [[nodiscard]] bool is_busy() const override { return !mailbox_.is_awaited(); }

  void read(std::uint64_t offset, const tensor::Buffer& out, channels::Callback done) override {
    run([&tensors = tensors_, offset, out] { tensors.read(offset, out); }, std::move(done));
  }

 private:
  void overwrite(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) override {
    run([&tensors = tensors_, offset, in] { tensors.write(offset, in); }, std::move(done));
  }

  void run(channels::Callback task, channels::Callback done) {
    mailbox_.post([&loop = loop_, task = std::move(task), done = std::move(done)] {
      task();
      loop.post(done);
    });
  }

  channels::Loop& loop_;
  Mailbox& mailbox_;
  FrozenTensors& tensors_;
};

}  // namespace fedring::trainer
