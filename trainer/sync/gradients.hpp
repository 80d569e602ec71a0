// Fills a step's buckets from the user's gradients as they come, and hands the mean back. It runs on the
// user's thread.
#pragma once

#include "roles/protocol/state_exchange.hpp"
#include "trainer/model/packer.hpp"

namespace fedring::trainer {

/// A gradient as the ring gets it.
struct Filled {
  tensor::Buffer data;
  tensor::Marker ready;
  std::shared_ptr<const table::Bundle> rows;  ///< Once it is complete, if the model has tables.
};

class Gradients {
 public:
  /// Throws InputError if the model has no gradient to reduce.
  explicit Gradients(LocalModel& local_model);

  /// With `in_place`, the buffer is the last mean, so gradients that are views of that need no copy.
  void begin(bool in_place);
  /// Packs that tensor's gradient. Returns whether this has filled a bucket.
  bool add(std::size_t index);
  /// Whether a tensor was added twice, which outdates what the ring may have taken.
  [[nodiscard]] bool outdated() const { return outdated_; }
  /// Packs all the rest. Returns whether everything is finite.
  bool finish();

  Filled filled() { return {data_, local_model_.engine->mark()}; }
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
  [[nodiscard]] tensor::Buffer reach_in(const tensor::Buffer& flat) const;

  LocalModel& local_model_;
  std::vector<Slot> slots_;
  std::map<std::size_t, std::size_t> slot_of_;
  std::vector<std::size_t> missing_;  // For each bucket, how many of its tensors.
  bool outdated_ = false;
  Dtype reach_type_;
  std::vector<float> reach_;
  tensor::Buffer reach_on_host_;
  tensor::Buffer data_;
  tensor::Buffer sent_;  // The last `data_`, until the next is begun.
  tensor::Buffer mean_;  // The user's GPU may still be reading it, until the next gradient is finished.
  std::unique_ptr<tensor::Engine> host_ = tensor::open_host()->engine();
};

}  // namespace fedring::trainer
