// Packs the user's gradients for the ring's allreduce, and unpacks the mean. It runs on the user's thread.
//
// A step's gradients go into one flat buffer, which is cut into buckets. The ring can reduce a bucket as soon
// as all of its tensors are packed, while the backward pass goes on. The buffer ends with a mask that says
// which tensors the batch reached. After the allreduce, the mask says which tensors any member's batch
// reached.
#pragma once

#include "roles/protocol/state_exchange.hpp"
#include "trainer/model/local_model.hpp"
#include "update/update.hpp"

namespace fedring::trainer {

class Gradients {
 public:
  /// Throws InputError if the model has no gradient to reduce.
  explicit Gradients(LocalModel& local_model);

  /// Begins a step. With `in_place`, it reuses the buffer of the last mean, so gradients that are views of
  /// that buffer need no copy.
  void begin(bool in_place);
  /// Packs that tensor's gradient. Returns whether this has filled a bucket.
  bool add(std::size_t index);
  /// Whether a tensor was added twice. The buckets that the ring has taken may then be out of date.
  [[nodiscard]] bool outdated() const { return outdated_; }
  /// Packs the remaining tensors and the mask. Returns whether all gradients are finite.
  bool finish();

  update::Gradient filled() { return {data_, local_model_.engine->mark()}; }
  [[nodiscard]] roles::Buckets filled_buckets() const;

  void unpack(const tensor::Buffer& mean, bool as_views);
  /// Unpacks the gradient that went into the last mean.
  void take_back();

 private:
  struct Slot {
    const tensor::Layout::Entry* entry = nullptr;
    std::size_t index = 0;  // Among the user's tensors.
    std::size_t first_bucket = 0;
    std::size_t end_bucket = 0;
    bool packed = false;
  };

  bool pack(Slot& slot);
  void hand_out(const tensor::Buffer& gradient, bool as_views);
  [[nodiscard]] tensor::Buffer mask_in(const tensor::Buffer& flat) const;

  LocalModel& local_model_;
  std::vector<Slot> slots_;
  std::map<std::size_t, std::size_t> slot_of_;
  std::vector<std::size_t> missing_;  // For each bucket, how many of its tensors are not packed yet.
  bool outdated_ = false;
  Dtype mask_type_;
  std::vector<float> mask_;
  tensor::Buffer mask_on_host_;
  tensor::Buffer data_;
  tensor::Buffer sent_;  // The last step's `data_`, until the next step begins.
  // The user's GPU may still be reading this buffer, until the next gradient is finished.
  tensor::Buffer mean_;
  std::unique_ptr<tensor::Engine> host_ = tensor::open_host()->engine();
};

}  // namespace fedring::trainer
