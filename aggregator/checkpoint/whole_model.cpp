#include "aggregator/checkpoint/whole_model.hpp"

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

bool has_whole_model(const ModelFiles& files, const update::ModelLayout& layout) {
  return layout.frozen.entries().empty() ||
         tensor::SafetensorsFile::open(files.model).layout().entries().size() > layout.live.entries().size();
}

void write_whole_model(const std::filesystem::path& path, const ModelFiles& files,
                       const update::ModelLayout& layout) {
  tensor::Pool pool;
  tensor::SafetensorsWriter writer(path, {&layout.live, &layout.frozen}, pool);
  writer.write_header();
  copy_tensors(writer, files.model, layout.live);
  copy_tensors(writer, files.frozen, layout.frozen);
  writer.sync();
}

void extract_frozen(const std::filesystem::path& path, const std::filesystem::path& whole_model,
                    const update::ModelLayout& layout) {
  tensor::Pool pool;
  tensor::SafetensorsWriter writer(path, {&layout.frozen}, pool);
  writer.write_header();
  copy_tensors(writer, whole_model, layout.frozen);
  writer.sync();
}

}  // namespace fedring::aggregator
