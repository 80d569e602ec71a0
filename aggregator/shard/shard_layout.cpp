#include "aggregator/shard/shard_layout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "aggregator/rules/optimizer.hpp"
#include "aggregator/shard/layouts.hpp"
#include "diagnostics/error.hpp"
#include "tensor/hash.hpp"
#include "update/slices.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;
using tensor::Spec;
using update::Slice;

constexpr const char* master = "master";
constexpr std::uint64_t longest_wide_piece = 2 * update::Cutting{}.most_bytes;

Spec state_of(const Spec& parameter, const std::string& name) {
  return {name + "/" + parameter.name, tensor::wide(parameter.dtype), parameter.shape};
}

tensor::Layout state_layout_of(const tensor::Layout& live, update::Codec codec,
                               const std::vector<std::string>& moments) {
  std::vector<Spec> specs;
  for (const auto& [spec, offset, bytes] : live.entries()) {
    if (spec.kind != Kind::parameter) continue;
    const tensor::Section numbers{spec.dtype, spec.kind};
    if (has_master({numbers, codec_for(numbers, codec)})) specs.push_back(state_of(spec, master));
    for (const std::string& moment : moments) specs.push_back(state_of(spec, moment));
  }
  return tensor::Layout(std::move(specs));
}

update::Cutting by_tensor(const update::Cutting& cutting) {
  return {.shard = cutting.shard, .shards = cutting.shards, .by_tensor = true, .codec = cutting.codec};
}

void require_tensors(const std::filesystem::path& path, const tensor::SafetensorsFile& file,
                     const tensor::Layout& layout) {
  if (job::difference_in_file(tensors_of(file.layout()), tensors_of(layout)))
    throw InputError(fmt::format("{}: the checkpoint is damaged: these are not its tensors", path.string()));
}

}  // namespace

bool has_master(const update::EncodedSection& numbers) {
  return numbers.kind == Kind::parameter &&
         (tensor::wide(numbers.dtype) != numbers.dtype || numbers.is_compressed());
}

ShardLayout::ShardLayout(const job::Job& job, job::Tensors tensors, std::size_t shard, std::size_t shards)
    : writes_headers_(shard == 0),
      tensors_(std::move(tensors)),
      layout_(layout_of(tensors_)),
      slicing_(layout_, update::cutting_of(job, shard, shards)),
      pieces_(layout_, by_tensor(update::cutting_of(job, shard, shards))),
      moments_(moments_of(optimizer_of(job))),
      state_layout_(state_layout_of(layout_.live, update::cutting_of(job, shard, shards).codec, moments_)) {}

void ShardLayout::make_room_for_state(ShardState& shard_state, tensor::Pool& pool) const {
  shard_state.master =
      pool.take(std::ranges::any_of(slicing_.live(), has_master) ? slicing_.wide_bytes() : 0);
  shard_state.moments.resize(moments_.size());
  for (Buffer& moment : shard_state.moments) moment = pool.take(slicing_.wide_bytes());
}

void ShardLayout::start_state(const ShardState& shard_state) const {
  for (const Buffer& moment : shard_state.moments) std::ranges::fill(moment.bytes(), std::byte{});
  for (const Slice& piece : pieces_.live()) {
    if (!has_master(piece)) continue;
    tensor::widen(piece.dtype, shard_state.master.slice(piece.wide, wide_bytes_of(piece)).bytes(),
                  shard_state.live.slice(piece.local, piece.bytes).bytes());
  }
}

std::uint64_t ShardLayout::visit_live(const ShardState& shard_state, const Visit& visit) const {
  const Buffer scratch = Buffer::unpooled(longest_wide_piece);
  tensor::Digest digest;
  for (const Slice& piece : pieces_.live()) {
    const tensor::Layout::Entry& entry = layout_.live.entries()[piece.entry];
    const Buffer numbers = shard_state.live.empty() ? scratch.slice(0, piece.bytes)
                                                    : shard_state.live.slice(piece.local, piece.bytes);
    visit(entry.spec, piece.offset - entry.offset, numbers.bytes());
    digest.add(piece.offset, numbers.bytes());
  }
  return digest.value();
}

std::uint64_t ShardLayout::visit_frozen(const VisitFrozen& visit) const {
  const Buffer scratch = Buffer::unpooled(longest_wide_piece);
  tensor::Digest digest;
  for (const Slice& piece : pieces_.frozen()) {
    const tensor::Layout::Entry& entry = layout_.frozen.entries()[piece.entry];
    const tensor::Out numbers = scratch.bytes().first(piece.bytes);
    visit(entry, piece.offset - entry.offset, numbers);
    digest.add(piece.offset, numbers);
  }
  return digest.value();
}

// A value of the optimiser's state is hashed at its parameter's offset, which is doubled if the value is
// twice as wide. That way no hashed block is split between shards.
std::uint64_t ShardLayout::visit_state(const ShardState& shard_state, const Visit& visit) const {
  const Buffer scratch = Buffer::unpooled(longest_wide_piece);
  std::uint64_t sum = 0;
  for (std::size_t plane = 0; plane <= moments_.size(); ++plane) {
    const bool is_master = plane == moments_.size();
    const Buffer buffer = is_master                     ? shard_state.master
                          : shard_state.moments.empty() ? Buffer{}
                                                        : shard_state.moments[plane];
    std::array<tensor::Digest, 2> by_widening;
    for (const Slice& piece : pieces_.live()) {
      if (is_master ? !has_master(piece) : piece.kind != Kind::parameter) continue;
      const tensor::Layout::Entry& entry = layout_.live.entries()[piece.entry];
      const std::uint64_t bytes = wide_bytes_of(piece);
      const std::uint64_t widening = bytes / piece.bytes;
      const Buffer numbers = buffer.empty() ? scratch.slice(0, bytes) : buffer.slice(piece.wide, bytes);
      visit(state_of(entry.spec, is_master ? master : moments_[plane]),
            widening * (piece.offset - entry.offset), numbers.bytes());
      by_widening.at(widening - 1).add(widening * piece.offset, numbers.bytes());
    }
    sum = 9 * sum + 3 * by_widening[0].value() + by_widening[1].value();  // Odd factors lose no bit.
  }
  return sum;
}

roles::Digests ShardLayout::digest_model(const ShardState& shard_state) const {
  return {visit_live(shard_state, [](const Spec&, std::uint64_t, tensor::Out) {}),
          visit_frozen([&](const tensor::Layout::Entry& entry, std::uint64_t offset, tensor::Out numbers) {
            shard_state.frozen->read(entry.offset + offset, numbers);
          })};
}

std::uint64_t ShardLayout::read_frozen(const tensor::SafetensorsFile& file,
                                       const ShardState& shard_state) const {
  return visit_frozen([&](const tensor::Layout::Entry& entry, std::uint64_t offset, tensor::Out numbers) {
    file.read(entry.spec, offset, numbers);
    if (shard_state.frozen) shard_state.frozen->write(entry.offset + offset, numbers);
  });
}

roles::Digests ShardLayout::read_model(const ShardState& shard_state, const Read& read) const {
  const auto read_frozen = [&](const tensor::Layout::Entry& entry, std::uint64_t offset,
                               tensor::Out numbers) {
    if (!read(entry.spec, offset, numbers)) return shard_state.frozen->read(entry.offset + offset, numbers);
    if (shard_state.frozen) shard_state.frozen->write(entry.offset + offset, numbers);
  };
  return {visit_live(shard_state, read), visit_frozen(read_frozen)};
}

// In version 1 of a checkpoint, the model's file has the frozen tensors too.
roles::Digests ShardLayout::read_checkpoint(const ModelFiles& files, const ShardState& shard_state) const {
  const auto model = tensor::SafetensorsFile::open(files.model);
  const bool is_whole = !job::difference_in_file(tensors_of(model.layout()), tensors_);
  if (!is_whole) require_tensors(files.model, model, layout_.live);
  roles::Digests digests{
      visit_live(shard_state, std::bind_front(&tensor::SafetensorsFile::read, std::cref(model)))};
  if (is_whole) {
    digests.frozen = read_frozen(model, shard_state);
  } else {
    const auto frozen = tensor::SafetensorsFile::open(files.frozen);
    require_tensors(files.frozen, frozen, layout_.frozen);
    digests.frozen = read_frozen(frozen, shard_state);
  }
  if (!has_state()) return digests;
  const auto state = tensor::SafetensorsFile::open(files.state);
  require_tensors(files.state, state, state_layout_);
  digests.state = visit_state(shard_state, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
    state.read(spec, offset, numbers);
  });
  return digests;
}

tensor::SafetensorsWriter ShardLayout::begin_model(const std::filesystem::path& path,
                                                   tensor::Pool& pool) const {
  tensor::SafetensorsWriter model(path, {&layout_.live}, pool);
  if (writes_headers_) model.write_header();
  return model;
}

// With steps a slice may end inside a piece, which is then written with the slice that it ends in.
void ShardLayout::write_slice(tensor::SafetensorsWriter& model, const Buffer& live,
                              const Slice& slice) const {
  for (const Slice& piece : pieces_.ending_in(slice.offset, slice.bytes)) {
    const tensor::Layout::Entry& entry = layout_.live.entries()[piece.entry];
    model.write(entry.spec, piece.offset - entry.offset, live.slice(piece.local, piece.bytes).bytes());
  }
}

std::uint64_t ShardLayout::write_state(const std::filesystem::path& path, const ShardState& shard_state,
                                       tensor::Pool& pool) const {
  if (!has_state()) return 0;
  tensor::SafetensorsWriter state(path, {&state_layout_}, pool);
  if (writes_headers_) state.write_header();
  const std::uint64_t hash =
      visit_state(shard_state, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
        state.write(spec, offset, numbers);
      });
  state.sync();
  return hash;
}

void ShardLayout::write_frozen(const std::filesystem::path& path, const tensor::File& frozen,
                               tensor::Pool& pool) const {
  tensor::SafetensorsWriter writer(path, {&layout_.frozen}, pool);
  if (writes_headers_) writer.write_header();
  std::ignore =
      visit_frozen([&](const tensor::Layout::Entry& entry, std::uint64_t offset, tensor::Out numbers) {
        frozen.read(entry.offset + offset, numbers);
        writer.write(entry.spec, offset, numbers);
      });
  writer.sync();
}

void ShardLayout::copy(const ModelFiles& from, const ModelFiles& to, tensor::Pool& pool) const {
  const auto copy_file = [&](std::filesystem::path ModelFiles::* file, const tensor::Layout& layout,
                             const auto& visit_all) {
    const tensor::File part(from.*file, tensor::File::Mode::read);
    tensor::SafetensorsWriter writer(to.*file, {&layout}, pool);
    std::ignore = visit_all([&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
      part.read(writer.position_of(spec) + offset, numbers);
      writer.write(spec, offset, numbers);
    });
    writer.sync();
  };
  copy_file(&ModelFiles::model, layout_.live, [this](const Visit& visit) { return visit_live({}, visit); });
  if (has_state())
    copy_file(&ModelFiles::state, state_layout_,
              [this](const Visit& visit) { return visit_state({}, visit); });
  if (!from.frozen.empty())
    copy_file(&ModelFiles::frozen, layout_.frozen, [this](const Visit& visit) {
      return visit_frozen([&](const tensor::Layout::Entry& entry, std::uint64_t offset, tensor::Out numbers) {
        visit(entry.spec, offset, numbers);
      });
    });
}

}  // namespace fedring::aggregator
