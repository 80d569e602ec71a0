// Where commits wait until the round closes. They are folded in a fixed order rather than as they arrive, so
// all of them have to be kept: in memory up to a budget, and on disk past it.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tensor/buffer.hpp"
#include "tensor/files/file.hpp"

namespace fedring::aggregator {

/// One commit's tensors. Copies share them, and the last one to go frees their room.
struct StagedCommit {
  tensor::Buffer memory;  ///< Empty if they are in `file`.
  std::shared_ptr<const tensor::File> file;

  /// The bytes from `offset` on, as many as `scratch` has. They may be read into it.
  [[nodiscard]] std::span<const std::byte> read(std::uint64_t offset, std::span<std::byte> scratch) const;
};

class Staging {
 public:
  Staging(tensor::Pool& pool, std::filesystem::path folder, std::uint64_t budget)
      : pool_(pool), folder_(std::move(folder)), budget_(budget) {}

  StagedCommit make_room(std::uint64_t bytes);

 private:
  /// Files that no commit uses. Writing over a file's pages is much faster than getting and freeing new ones.
  struct Shelf {
    std::mutex mutex;
    std::vector<std::unique_ptr<const tensor::File>> files;
  };

  std::unique_ptr<const tensor::File> take_file();

  tensor::Pool& pool_;
  std::filesystem::path folder_;
  tensor::Allowance budget_;
  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace fedring::aggregator
