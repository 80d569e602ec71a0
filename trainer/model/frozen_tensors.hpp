// The user's frozen tensors, of which the library keeps only digests. It runs on the user's thread.
//
// A program may add an adapter to a frozen tensor and subtract it again, which leaves a rounding error. Only
// such tensors have an exact copy, in a file that vanishes with the process.
#pragma once

#include <filesystem>

#include "tensor/files/file.hpp"
#include "trainer/group/group.hpp"
#include "trainer/model/model_port.hpp"

namespace fedring::trainer {

class FrozenTensors {
 public:
  /// `folder` is for the file. `sharded` is null unless the model is sharded over that group.
  FrozenTensors(LocalModel& local_model, ModelPort& port, std::filesystem::path folder, const Group* sharded)
      : local_model_(local_model), port_(port), folder_(std::move(folder)), sharded_(sharded) {}

  /// Hashes the tensors as they are now, and returns their digest. The ranks of a sharded model call this
  /// function together, and `accept` too.
  std::uint64_t measure();

  // These serve the protocol's thread. Offsets are in the frozen layout.
  void read(std::uint64_t offset, const tensor::Buffer& out);
  void write(std::uint64_t offset, const tensor::Buffer& in);

  /// Call it before the first round. Returns the names of the tensors that `write` has changed. Throws
  /// RunError unless the tensors now have the job's `digest`.
  std::vector<std::string> accept(std::uint64_t digest);
  /// Throws InputError if the program has changed a tensor.
  void require_unchanged();
  /// Restores each tensor with `is_merged_into`, if it differs only by rounding.
  void undo_rounding();

 private:
  struct Digests {
    tensor::Digest owned;                   // Of all that this process holds, unless another rank owns it.
    std::vector<std::uint64_t> of_tensors;  // By entry.
  };

  Digests hash(const update::Fragment& fragment);
  [[nodiscard]] std::vector<std::string> changed_since(const Digests& before, const Digests& now) const;
  [[nodiscard]] bool is_close_to_exact(const update::Fragment& merged);
  tensor::Buffer read_exact(const update::Fragment& merged, const update::Fragment::Piece& piece);

  LocalModel& local_model_;
  ModelPort& port_;
  const tensor::Layout& layout_ = local_model_.formats.model.frozen;
  std::filesystem::path folder_;
  const Group* sharded_;
  Digests digests_;
  std::uint64_t whole_digest_ = 0;
  bool is_overwritten_ = false;
  std::vector<update::Fragment> merged_;  // One for each tensor with `is_merged_into`.
  std::optional<tensor::File> exact_;
  tensor::Pool windows_;
};

}  // namespace fedring::trainer
