#include "trainer/model/frozen_tensors.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"
#include "update/slices.hpp"

namespace fedring::trainer {

using tensor::Buffer;
using update::Fragment;

namespace {

std::uint64_t offset_in_layout(const Fragment& fragment, const Fragment::Piece& piece) {
  return fragment.entry_of(piece).offset + piece.within;
}

/// How far a few roundings may move a float, as a share of the largest in its tensor.
double rounding_of(Dtype dtype) {
  if (dtype == Dtype::f64) return 0x1p-44;
  if (dtype == Dtype::f32) return 0x1p-15;
  return dtype == Dtype::f16 ? 0x1p-8 : 0x1p-5;
}

}  // namespace

// The digest of the whole is the one that the aggregator works out. A tensor's own digest covers only it.
FrozenTensors::Digests FrozenTensors::hash(const Fragment& fragment) {
  Digests digests{.of_tensors = std::vector<std::uint64_t>(layout_.entries().size())};
  tensor::Digest of_tensor;  // Replicas must agree on it, although their windows cut the tensor differently.
  port_.read(fragment, [&](const Fragment::Piece& piece, tensor::In numbers) {
    if (sharded_ == nullptr) {
      digests.owned.add(offset_in_layout(fragment, piece), numbers);
    } else if (const std::size_t rank = sharded_->rank();
               sharded_->frozen().owner_of(rank, piece.entry) == rank) {
      digests.owned.add(sharded_->frozen().offset_of(rank, piece.entry) + piece.within, numbers);
    }
    if (piece.within == 0) of_tensor = {};
    of_tensor.add(piece.within, numbers);
    digests.of_tensors[piece.entry] = of_tensor.value();
  });
  return digests;
}

std::vector<std::string> FrozenTensors::changed_since(const Digests& before, const Digests& now) const {
  std::vector<std::string> names;
  for (std::size_t entry = 0; entry < now.of_tensors.size(); ++entry) {
    if (now.of_tensors[entry] != before.of_tensors[entry])
      names.push_back(layout_.entries()[entry].spec.name);
  }
  return names;
}

std::uint64_t FrozenTensors::measure() {
  digests_ = hash(Fragment::whole(layout_));
  const tensor::Digest owned = std::exchange(digests_.owned, {});
  return whole_digest_ =
             sharded_ != nullptr ? sharded_->frozen_digest(owned, digests_.of_tensors) : owned.value();
}

void FrozenTensors::read(std::uint64_t offset, const Buffer& out) {
  port_.read(Fragment::range(layout_, offset, out.size()), out);
}

void FrozenTensors::write(std::uint64_t offset, const Buffer& in) {
  is_overwritten_ = true;
  port_.write(Fragment::range(layout_, offset, in.size()), in);
}

std::vector<std::string> FrozenTensors::accept(std::uint64_t digest) {
  const Digests own = digests_;
  // A rank whose shards are empty is never written to, and must measure with the other ranks all the same.
  if (sharded_ != nullptr ? whole_digest_ != digest : is_overwritten_) measure();
  if (whole_digest_ != digest) {
    throw RunError(
        "the frozen tensors that this trainer was sent are not the job's; the program that sent them has "
        "changed its own");
  }
  for (std::size_t entry = 0; entry < layout_.entries().size(); ++entry) {
    const tensor::Spec& spec = layout_.entries()[entry].spec;
    const Tensor& tensor = local_model_.tensors.all()[local_model_.tensors.index_of(spec.name)];
    if (!tensor.is_merged_into || !tensor::is_float(spec.dtype)) continue;
    if (!exact_) exact_.emplace(folder_, tensor::File::Mode::scratch);
    const Fragment& merged = merged_.emplace_back(Fragment::of_tensor(layout_, entry));
    port_.read(merged, [&](const Fragment::Piece& piece, tensor::In numbers) {
      exact_->write(offset_in_layout(merged, piece), numbers);
    });
  }
  return changed_since(own, digests_);
}

void FrozenTensors::require_unchanged() {
  const std::vector<std::string> changed = changed_since(digests_, hash(Fragment::whole(layout_)));
  if (changed.empty()) return;
  throw InputError(
      fmt::format("tensor {} is frozen, so it does not travel, and yet it was changed; make it a buffer to "
                  "have it averaged, or local",
                  quote(changed.front())));
}

Buffer FrozenTensors::read_exact(const Fragment& merged, const Fragment::Piece& piece) {
  Buffer exact = windows_.take(tensor::window_bytes).slice(0, piece.bytes);
  exact_.value().read(offset_in_layout(merged, piece), exact.bytes());
  return exact;
}

bool FrozenTensors::is_close_to_exact(const Fragment& merged) {
  tensor::Extent values;
  tensor::Extent errors;
  double rounding = 0;
  const Buffer room = windows_.take(2 * tensor::window_bytes);
  port_.read(merged, [&](const Fragment::Piece& piece, tensor::In now) {
    const Dtype dtype = merged.entry_of(piece).spec.dtype;
    const Buffer exact = read_exact(merged, piece);
    const tensor::Out differences =
        room.bytes().first(update::wide_bytes_of({.dtype = dtype, .bytes = piece.bytes}));
    std::ignore = tensor::subtract(dtype, differences, now, exact.bytes());
    errors.add(tensor::extent_of(tensor::wide(dtype), differences));
    values.add(tensor::extent_of(dtype, exact.bytes()));
    rounding = rounding_of(dtype);
  });
  return errors.is_finite && errors.largest <= rounding * values.largest;
}

// A tensor that is close is restored even if no difference shows, as a zero may have changed its sign.
void FrozenTensors::undo_rounding() {
  for (const Fragment& merged : merged_) {
    if (!is_close_to_exact(merged)) continue;
    for (const Fragment::Piece& piece : merged.pieces())
      port_.write(Fragment::range(layout_, offset_in_layout(merged, piece), piece.bytes),
                  read_exact(merged, piece));
  }
}

}  // namespace fedring::trainer
