// A shard's file of the live tensors for one checkpoint. Only the shard's disk thread uses it.
//
// The next round waits for that checkpoint. So a provisional model's slices are written as they are
// aggregated, and are written over if that model is withdrawn. The file is removed unless it is finished.
#pragma once

#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

class ModelDraft {
 public:
  /// `layout` must outlive all calls.
  ModelDraft(const ShardLayout& layout, std::filesystem::path path, tensor::Pool pool)
      : layout_(layout), path_(std::move(path)), pool_(std::move(pool)) {}
  ModelDraft(ModelDraft&&) = delete;
  ~ModelDraft() {
    std::error_code ignored;
    if (writer_) remove(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// `live` is the shard's whole part of the model.
  void write(const tensor::Buffer& live, const update::Slice& slice) {
    layout_.write_slice(writer(), live, slice);
  }
  /// As `write`. It syncs each time that the rest has halved, so that little is left for `finish`.
  void write_ahead(const tensor::Buffer& live, const update::Slice& slice) {
    write(live, slice);
    const std::uint64_t rest = live.size() - slice.local - slice.bytes;
    if (rest < fewest_bytes_to_sync || 2 * rest > std::min(live.size(), rest_at_sync_)) return;
    writer().sync();
    rest_at_sync_ = rest;
  }
  /// Returns once all that was written is on the disk.
  void finish() {
    writer().sync();
    writer_.reset();
  }

 private:
  static constexpr std::uint64_t fewest_bytes_to_sync = std::uint64_t{2} << 20U;

  tensor::SafetensorsWriter& writer() {
    if (!writer_) writer_.emplace(layout_.begin_model(path_, pool_));
    return *writer_;
  }

  const ShardLayout& layout_;
  std::filesystem::path path_;
  tensor::Pool pool_;
  std::optional<tensor::SafetensorsWriter> writer_;
  std::uint64_t rest_at_sync_ = UINT64_MAX;
};

}  // namespace fedring::aggregator
