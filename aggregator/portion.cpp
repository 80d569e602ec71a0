#include "aggregator/portion.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "aggregator/layouts.hpp"
#include "aggregator/optimizer.hpp"
#include "diagnostics/error.hpp"
#include "tensor/hash.hpp"
#include "uplink/site.hpp"

namespace fedring::aggregator {
namespace {

using tensor::Buffer;
using tensor::Slice;
using tensor::Spec;

constexpr const char* master = "master";
constexpr std::uint64_t longest_wide_piece = 2 * tensor::Cutting{}.most_bytes;

Spec state_of(const Spec& parameter, const std::string& name) {
  return {name + "/" + parameter.name, tensor::wide(parameter.dtype), parameter.shape};
}

tensor::Layout state_layout_of(const tensor::Layout& live, tensor::Codec codec,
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

tensor::Cutting by_tensor(const tensor::Cutting& cutting) {
  return {.shard = cutting.shard, .shards = cutting.shards, .by_tensor = true, .codec = cutting.codec};
}

[[noreturn]] void refuse_other_tensors(const std::filesystem::path& path) {
  throw InputError(fmt::format("{}: the checkpoint is damaged: these are not its tensors", path.string()));
}

}  // namespace

bool has_master(const tensor::Coded& numbers) {
  return numbers.kind == Kind::parameter &&
         (tensor::wide(numbers.dtype) != numbers.dtype || numbers.codec != tensor::Codec::raw);
}

Portion::Portion(const job::Job& job, job::Tensors tensors, std::size_t shard, std::size_t shards)
    : writes_headers_(shard == 0),
      tensors_(std::move(tensors)),
      layout_(layout_of(tensors_)),
      slicing_(layout_, uplink::cutting_of(job, shard, shards)),
      pieces_(layout_, by_tensor(uplink::cutting_of(job, shard, shards))),
      moments_(moments_of(optimizer_of(job))),
      state_layout_(state_layout_of(layout_.live, uplink::cutting_of(job, shard, shards).codec, moments_)) {}

void Portion::make_room_for_state(Holding& holding, tensor::Pool& pool) const {
  holding.master = pool.take(std::ranges::any_of(slicing_.live(), has_master) ? slicing_.wide_bytes() : 0);
  holding.moments.resize(moments_.size());
  for (Buffer& moment : holding.moments) moment = pool.take(slicing_.wide_bytes());
}

void Portion::start_state(const Holding& holding) const {
  for (const Buffer& moment : holding.moments) std::ranges::fill(moment.bytes(), std::byte{});
  for (const Slice& piece : pieces_.live()) {
    if (!has_master(piece)) continue;
    tensor::widen(piece.dtype, holding.master.slice(piece.wide, wide_bytes_of(piece)).bytes(),
                  holding.live.slice(piece.local, piece.bytes).bytes());
  }
}

roles::Seals Portion::visit_model(const Holding& holding, const Visit& visit) const {
  const Buffer scratch = Buffer::unpooled(longest_wide_piece);
  const auto sweep = [&](const tensor::Layout& layout, std::span<const Slice> pieces, const Buffer& buffer) {
    tensor::Digest digest;
    for (const Slice& piece : pieces) {
      const tensor::Layout::Entry& entry = layout.entries()[piece.entry];
      const Buffer numbers =
          buffer.empty() ? scratch.slice(0, piece.bytes) : buffer.slice(piece.local, piece.bytes);
      visit(entry.spec, piece.offset - entry.offset, numbers.bytes());
      digest.add(piece.offset, numbers.bytes());
    }
    return digest.value();
  };
  return {sweep(layout_.live, pieces_.live(), holding.live),
          sweep(layout_.frozen, pieces_.frozen(), holding.frozen)};
}

// A number of the state is hashed at its parameter's offset, doubled if it is twice as wide, so that no block
// is split between shards.
std::uint64_t Portion::visit_state(const Holding& holding, const Visit& visit) const {
  const Buffer scratch = Buffer::unpooled(longest_wide_piece);
  std::uint64_t sum = 0;
  for (std::size_t plane = 0; plane <= moments_.size(); ++plane) {
    const bool is_master = plane == moments_.size();
    const Buffer buffer = is_master                 ? holding.master
                          : holding.moments.empty() ? Buffer{}
                                                    : holding.moments[plane];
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

roles::Seals Portion::seal_model(const Holding& holding) const {
  return visit_model(holding, [](const Spec&, std::uint64_t, tensor::Out) {});
}

roles::Seals Portion::read_model(const tensor::SafetensorsFile& file, const Holding& holding,
                                 const std::function<void(const std::string&)>& spoilt) const {
  return visit_model(holding, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
    file.read(spec, offset, numbers);
    if (spoilt && spec.kind == Kind::parameter && !tensor::all_finite(spec.dtype, numbers)) spoilt(spec.name);
  });
}

roles::Seals Portion::read_checkpoint(const ModelFiles& files, const Holding& holding) const {
  const auto model = tensor::SafetensorsFile::open(files.model);
  if (job::difference_in_file(tensors_of(model.layout()), tensors_)) refuse_other_tensors(files.model);
  roles::Seals seals = read_model(model, holding);
  if (!has_state()) return seals;
  const auto state = tensor::SafetensorsFile::open(files.state);
  if (tensors_of(state.layout()) != tensors_of(state_layout_)) refuse_other_tensors(files.state);
  seals.state = visit_state(holding, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
    state.read(spec, offset, numbers);
  });
  return seals;
}

std::uint64_t Portion::write(const ModelFiles& files, const Holding& holding, tensor::Pool& pool) const {
  tensor::SafetensorsWriter model(files.model, {&layout_.live, &layout_.frozen}, pool);
  if (writes_headers_) model.write_header();
  for (const Slice& piece : pieces_.all()) {
    const bool frozen = piece.kind == Kind::frozen;
    const tensor::Layout::Entry& entry = (frozen ? layout_.frozen : layout_.live).entries()[piece.entry];
    model.write(entry.spec, piece.offset - entry.offset,
                (frozen ? holding.frozen : holding.live).slice(piece.local, piece.bytes).bytes());
  }
  model.sync();
  if (!has_state()) return 0;

  tensor::SafetensorsWriter state(files.state, {&state_layout_}, pool);
  if (writes_headers_) state.write_header();
  const std::uint64_t hash =
      visit_state(holding, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
        state.write(spec, offset, numbers);
      });
  state.sync();
  return hash;
}

void Portion::copy(const ModelFiles& from, const ModelFiles& to, tensor::Pool& pool) const {
  const auto copy_file = [&](const std::filesystem::path& path, tensor::SafetensorsWriter writer,
                             auto visit) {
    const tensor::File part(path, tensor::File::Mode::read);
    std::ignore = (this->*visit)({}, [&](const Spec& spec, std::uint64_t offset, tensor::Out numbers) {
      part.read(writer.position_of(spec) + offset, numbers);
      writer.write(spec, offset, numbers);
    });
    writer.sync();
  };
  copy_file(from.model, {to.model, {&layout_.live, &layout_.frozen}, pool}, &Portion::visit_model);
  if (has_state()) copy_file(from.state, {to.state, {&state_layout_}, pool}, &Portion::visit_state);
}

}  // namespace fedring::aggregator
