#include "aggregator/checkpoint/model_file.hpp"

#include "aggregator/checkpoint/atomic_files.hpp"
#include "aggregator/shard/layouts.hpp"
#include "update/fragment.hpp"

namespace fedring::aggregator {
namespace {

void copy_tensors(tensor::SafetensorsWriter& writer, const std::filesystem::path& from,
                  const tensor::Layout& layout) {
  const auto file = tensor::SafetensorsFile::open(from);
  const tensor::Buffer window = tensor::Buffer::unpooled(tensor::window_bytes);
  const auto all = update::Fragment::whole(layout);
  for (const update::Fragment::Piece& piece : all.pieces()) {
    const tensor::Out numbers = window.bytes().first(piece.bytes);
    file.read(all.entry_of(piece).spec, piece.within, numbers);
    writer.write(all.entry_of(piece).spec, piece.within, numbers);
  }
}

}  // namespace

bool has_whole_model(const ModelFiles& checkpoint, const update::ModelLayout& layout) {
  return layout.frozen.entries().empty() ||
         tensor::SafetensorsFile::open(checkpoint.model).layout().entries().size() >
             layout.live.entries().size();
}

void extract_frozen(const std::filesystem::path& out, const ModelFiles& checkpoint,
                    const update::ModelLayout& layout) {
  if (layout.frozen.entries().empty() || exists(checkpoint.frozen)) return;
  write_atomically(out, checkpoint.frozen, [&](const std::filesystem::path& draft) {
    tensor::Pool pool;
    tensor::SafetensorsWriter writer(draft, {&layout.frozen}, pool);
    writer.write_header();
    copy_tensors(writer, checkpoint.model, layout.frozen);
    writer.sync();
  });
}

bool has_frozen(const job::Tensors& tensors) {
  return std::ranges::count(tensors, "frozen", &job::TensorSpec::kind) > 0;
}

void ModelFile::retract() const {
  if (has_frozen(tensors_)) remove(path_);
}

void ModelFile::publish(const ModelFiles& checkpoint, bool is_last) const {
  if (!has_frozen(tensors_) || has_whole_model(checkpoint, layout_of(tensors_)))
    return link_or_copy(out_, checkpoint.model, path_);
  if (is_last) complete(checkpoint);
}

void ModelFile::complete(const ModelFiles& checkpoint) const {
  if (!has_frozen(tensors_) || exists(path_)) return;
  const update::ModelLayout layout = layout_of(tensors_);
  write_atomically(out_, path_, [&](const std::filesystem::path& draft) {
    tensor::Pool pool;
    tensor::SafetensorsWriter writer(draft, {&layout.live, &layout.frozen}, pool);
    writer.write_header();
    copy_tensors(writer, checkpoint.model, layout.live);
    copy_tensors(writer, checkpoint.frozen, layout.frozen);
    writer.sync();
  });
}

}  // namespace fedring::aggregator
