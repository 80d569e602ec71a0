#include "trainer/builtin/idx.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "trainer/builtin/data_file.hpp"

namespace fedring::builtin {
namespace {

constexpr unsigned char unsigned_bytes = 0x08;

class IdxFile {
 public:
  explicit IdxFile(const std::filesystem::path& path) : path_(path), bytes_(read_data_file(path)) {
    if (bytes_.size() < 4 || at(0) != 0 || at(1) != 0 || at(3) == 0) refuse("it is not an IDX file");
    if (at(2) != unsigned_bytes) refuse("its values are not unsigned bytes");
    start_ = 4 + std::size_t{4} * at(3);
    if (bytes_.size() < start_) refuse("it is truncated inside its header");
    items_ = word(4);
    for (std::size_t offset = 8; offset < start_; offset += 4) {
      width_ *= word(offset);
      if (width_ > max_data_file_bytes) refuse("its header declares items larger than the limit of 2 GiB");
    }
    if (const std::size_t found = bytes_.size() - start_; found != items_ * width_) {
      refuse(fmt::format("it is {}: its header declares {} of {}, and it has {}",
                         found < items_ * width_ ? "truncated" : "too long", counted(items_, "item"),
                         counted(width_, "byte"), counted(found, "byte")));
    }
  }

  [[nodiscard]] std::size_t items() const { return items_; }
  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] unsigned char value(std::size_t item, std::size_t i) const {
    return at(start_ + item * width_ + i);
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(fmt::format("{}: {}", path_.string(), cause));
  }

 private:
  [[nodiscard]] unsigned char at(std::size_t offset) const {
    return static_cast<unsigned char>(bytes_[offset]);
  }
  [[nodiscard]] std::size_t word(std::size_t offset) const {
    std::size_t value = 0;
    for (std::size_t i = 0; i < 4; ++i) value = value << 8U | at(offset + i);
    return value;
  }

  std::filesystem::path path_;
  std::string bytes_;
  std::size_t start_ = 0;
  std::size_t items_ = 0;
  std::size_t width_ = 1;
};

std::vector<std::uint32_t> labels_in(const IdxFile& file, std::uint32_t classes) {
  if (file.width() != 1)
    file.refuse(fmt::format("its items have {} values, so they are not labels", file.width()));
  std::vector<std::uint32_t> labels(file.items());
  for (std::size_t item = 0; item < labels.size(); ++item) {
    labels[item] = file.value(item, 0);
    if (labels[item] >= classes) {
      file.refuse(fmt::format("item {} has the label {}, and model.classes allows 0 to {}", item + 1,
                              labels[item], classes - 1));
    }
  }
  return labels;
}

}  // namespace

Dataset read_idx(const std::filesystem::path& images, const std::filesystem::path& labels,
                 const job::Mlp& model, const RowPicker& pick) {
  const std::vector<std::uint32_t> all_labels = labels_in(IdxFile(labels), model.classes);
  const IdxFile file(images);
  if (file.width() != model.inputs) {
    file.refuse(fmt::format("its items have {}, and model.inputs is {}", counted(file.width(), "value"),
                            model.inputs));
  }
  if (file.items() != all_labels.size()) {
    file.refuse(fmt::format("it has {}, and {} has {}", counted(file.items(), "image"), labels.string(),
                            counted(all_labels.size(), "label")));
  }

  const std::vector<std::uint32_t> rows = pick(all_labels);
  Dataset dataset{.width = file.width()};
  dataset.features.reserve(rows.size() * file.width());
  for (const std::uint32_t row : rows) {
    dataset.labels.push_back(all_labels[row]);
    for (std::size_t i = 0; i < file.width(); ++i)
      dataset.features.push_back(static_cast<float>(file.value(row, i)) / 255);
  }
  return dataset;
}

}  // namespace fedring::builtin
