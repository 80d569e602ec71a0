// Tensors that are not in one buffer of this process, and so are read or written a piece at a time.
#pragma once

#include <functional>

#include "update/slices.hpp"

namespace fedring::update {

/// Calls are made on the loop, and call back on it later. Reads and writes are carried out in order. Offsets
/// are in a layout of the whole model.
class Store {
 public:
  using Done = std::function<void()>;

  virtual ~Store() = default;

  virtual void read(std::uint64_t offset, const tensor::Buffer& out, Done done) = 0;
  virtual void write(std::uint64_t offset, const tensor::Buffer& in, Done done) = 0;
};

/// One version of a model.
class ModelStore : public Store {
 public:
  /// Takes over the same bytes of `other`, which is of the same site.
  virtual void copy(const ModelStore& other, std::uint64_t offset, std::uint64_t bytes, Done done) = 0;
};

/// Takes a slice, and calls `next` when it is ready for another.
using TakeSlice = std::function<void(const Slice&, const tensor::Buffer&, const Store::Done& next)>;

/// Gives the slices to `take`, in order, so that only the ones which it still holds are in memory. `store`
/// and `slices` must outlive the last call of `next`.
void read_in_turn(Store& store, std::span<const Slice> slices, const TakeSlice& take);

}  // namespace fedring::update
