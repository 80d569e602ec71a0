// Where commits wait until the round closes. They are aggregated in a fixed order rather than as they arrive,
// so all of them have to be kept: in memory up to a budget, and on disk past it.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tensor/buffer.hpp"
#include "tensor/files/file.hpp"

namespace fedring::aggregator {

/// One commit's tensors. Copies share the tensors, and the last copy to be destroyed frees their room.
struct StagedCommit {
  tensor::Buffer memory;  ///< Empty if the tensors are in `file`.
  std::shared_ptr<const tensor::File> file;

  /// Returns as many bytes from `offset` on as `scratch` has. Bytes that are on disk are read into `scratch`.
  [[nodiscard]] std::span<const std::byte> read(std::uint64_t offset, std::span<std::byte> scratch) const;
};

class Staging {
 public:
  Staging(tensor::Pool& pool, std::filesystem::path folder, std::uint64_t budget)
      : pool_(pool), folder_(std::move(folder)), budget_(budget) {}

  StagedCommit make_room(std::uint64_t bytes);

 private:
  /// Files that no commit uses. Writing over a file's pages is much faster than getting and freeing new ones.
  struct FreeList {
    std::mutex mutex;
    std::vector<std::unique_ptr<const tensor::File>> files;
  };

  std::unique_ptr<const tensor::File> take_file();

  tensor::Pool& pool_;
  std::filesystem::path folder_;
  tensor::Allowance budget_;
  std::shared_ptr<FreeList> free_list_ = std::make_shared<FreeList>();
};

}  // namespace fedring::aggregator
