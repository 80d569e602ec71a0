#include "trainer/model/model_port.hpp"

#include <algorithm>

#include "tensor/copy.hpp"
#include "tensor/kernels.hpp"

namespace fedring::trainer {

using tensor::Buffer;
using update::Fragment;

namespace {

Buffer place_in_window(const Buffer& window, const Fragment::Piece& piece) {
  return window.slice(piece.at % tensor::window_bytes, piece.bytes);
}

}  // namespace

template <class Pass>
void ModelPort::over_blocks(const Fragment& fragment, const Fragment::Piece& piece, const Buffer& place,
                            Pass pass) {
  const tensor::Spec& spec = fragment.entry_of(piece).spec;
  const std::size_t width = tensor::size_of(spec.dtype);
  for_each_block(local_model_.tensors.values_of(spec.name), piece.within / width, piece.bytes / width,
                 [&](const tensor::Strided& block, std::uint64_t before) {
                   pass(block, place.slice(before * width, block.bytes()));
                 });
}

void ModelPort::queue_read(const Fragment& fragment, const Fragment::Piece& piece, const Buffer& place) {
  over_blocks(fragment, piece, place, [this](const tensor::Strided& block, const Buffer& out) {
    engine_.pack(out, block.dtype, block, 1, 0);
  });
}

// A tensor that is packed and on the host is read where it is.
void ModelPort::read(const Fragment& fragment, const Visit& visit) {
  std::vector<tensor::In> numbers;
  for (const Fragment::Window window : fragment.windows()) {
    numbers.clear();
    for (const Fragment::Piece& piece : window) {
      const tensor::Strided values = local_model_.tensors.values_of(fragment.entry_of(piece).spec.name);
      if (!local_model_.tensors.device() && values.packed()) {
        numbers.emplace_back(values.first + piece.within, piece.bytes);
      } else {
        queue_read(fragment, piece, place_in_window(window_, piece));
        numbers.emplace_back(place_in_window(window_, piece).bytes());
      }
    }
    engine_.settle();
    for (std::size_t i = 0; i < window.size(); ++i) visit(window[i], numbers[i]);
  }
}

void ModelPort::read(const Fragment& fragment, const Buffer& out) {
  for (const Fragment::Piece& piece : fragment.pieces())
    queue_read(fragment, piece, out.slice(piece.at, piece.bytes));
  engine_.settle();
}

NonFinite ModelPort::read_change(const Fragment& fragment, const Buffer& base, const Buffer& out) {
  NonFinite found;
  read(fragment, [&](const Fragment::Piece& piece, tensor::In after) {
    const tensor::Spec& spec = fragment.entry_of(piece).spec;
    const tensor::Out terms = out.bytes().subspan(piece.at, piece.bytes);
    if (!tensor::is_float(spec.dtype)) {
      tensor::copy(after, terms.begin());
    } else if (!subtract(spec, terms, after, base.bytes().subspan(piece.at, piece.bytes))) {
      (spec.kind == Kind::parameter ? found.parameter : found.buffer) = spec.name;
    }
  });
  return found;
}

// The difference of two 16-bit floats is rounded to their type, as it would be for the uplink. That is exact
// if the two are within a factor of two, and never loses more than the last place of the larger.
bool ModelPort::subtract(const tensor::Spec& spec, tensor::Out terms, tensor::In after, tensor::In before) {
  const auto make_terms = spec.kind == Kind::parameter ? tensor::subtract : tensor::buffer_terms;
  if (tensor::wide(spec.dtype) == spec.dtype) return make_terms(spec.dtype, terms, after, before);
  constexpr std::size_t block_bytes = std::size_t{16} << 10U;  // A block stays in the cache.
  if (wide_.empty()) wide_ = Buffer::unpooled(2 * block_bytes);
  bool is_finite = true;
  for (std::size_t at = 0; at < terms.size(); at += block_bytes) {
    const tensor::Out block = terms.subspan(at, std::min(block_bytes, terms.size() - at));
    const tensor::Out wide = wide_.bytes().first(2 * block.size());
    is_finite &=
        make_terms(spec.dtype, wide, after.subspan(at, block.size()), before.subspan(at, block.size()));
    tensor::narrow(spec.dtype, block, wide);
    is_finite &= spec.kind != Kind::parameter || tensor::all_finite(spec.dtype, block);
  }
  return is_finite;
}

void ModelPort::queue_write(const Fragment& fragment, const Fragment::Piece& piece, const Buffer& place) {
  over_blocks(fragment, piece, place, [this](const tensor::Strided& block, const Buffer& part) {
    engine_.unpack(block, part, block.dtype);
  });
}

void ModelPort::queue_write(const Fragment& fragment, const Buffer& in) {
  for (const Fragment::Piece& piece : fragment.pieces())
    queue_write(fragment, piece, in.slice(piece.at, piece.bytes));
  engine_.mark();  // Launches the passes, ahead of the user's own work.
}

void ModelPort::write(const Fragment& fragment, const Buffer& in) {
  queue_write(fragment, in);
  engine_.settle();
}

void ModelPort::mix(const Fragment& fragment, const Buffer& global, double share) {
  for (const Fragment::Window window : fragment.windows()) {
    for (const Fragment::Piece& piece : window) queue_read(fragment, piece, place_in_window(window_, piece));
    engine_.settle();
    for (const Fragment::Piece& piece : window) {
      const Dtype dtype = fragment.entry_of(piece).spec.dtype;
      if (!tensor::is_float(dtype)) continue;
      const tensor::Out local = place_in_window(window_, piece).bytes();
      const tensor::In target = global.bytes().subspan(piece.at, piece.bytes);
      tensor::add_scaled(dtype, local, local, target, -1);
      tensor::add_scaled(dtype, local, target, local, share);
      if (!tensor::all_finite(dtype, local)) tensor::copy(target, local.begin());
      queue_write(fragment, piece, place_in_window(window_, piece));
    }
    engine_.settle();
  }
}

std::uint64_t ModelPort::fingerprint(const Fragment& fragment) {
  const Buffer on_device = local_model_.device->memory().take(tensor::window_bytes);
  for (const Fragment::Window window : fragment.windows()) {
    for (const Fragment::Piece& piece : window)
      queue_read(fragment, piece, place_in_window(on_device, piece));
    engine_.fingerprint(on_device.slice(0, window.back().at + window.back().bytes - window.front().at));
  }
  return engine_.settle().fingerprint;
}

}  // namespace fedring::trainer
