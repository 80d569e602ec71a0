// A shard's part of the frozen tensors, in a file that vanishes with the process. Each byte is at its offset
// in the frozen layout, so the file has holes for the other shards' parts.
#pragma once

#include "tensor/files/file.hpp"
#include "uplink/frozen_store.hpp"

namespace fedring::aggregator {

class FrozenFile final : public uplink::FrozenStore {
 public:
  using Shared = std::shared_ptr<const tensor::File>;

  FrozenFile(channels::Loop& loop, std::filesystem::path folder)
      : folder_(std::move(folder)), worker_(loop) {}

  /// An empty file, for `replace`.
  [[nodiscard]] Shared make_file() const;
  void replace(Shared file, std::uint64_t digest);
  void read(std::uint64_t offset, const tensor::Buffer& out, channels::Callback done) override;

 private:
  void overwrite(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) override;

  std::filesystem::path folder_;
  Shared file_;
  channels::WorkerThread worker_;
};

}  // namespace fedring::aggregator
