#include "table/row_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/format_version.hpp"
#include "tensor/hash.hpp"

namespace fedring::table {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Form, name, dim, slots, local)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Label, run, forms)

namespace {

using tensor::Buffer;
using tensor::File;
using Extent = RowFile::Extent;

constexpr std::array<char, 4> row_magic{'f', 'r', 'o', 'w'};
constexpr std::uint32_t format_version = 2;

struct Header {
  std::array<char, 4> magic = row_magic;
  std::uint32_t version = format_version;
  Extent index;
  Extent label;
};

bool is_valid_form(const Form& form) {
  return form.dim > 0 && form.dim <= job::widest_row && form.slots.size() <= 2;
}

void write_draft(const std::filesystem::path& draft, const Label& label,
                 const std::function<Bundle(std::size_t)>& rows_in) {
  const File file(draft, File::Mode::replace);
  std::uint64_t end = sizeof(Header);
  const auto append = [&](std::span<const std::byte> bytes) {
    file.write(end, bytes);
    return Extent{std::exchange(end, end + bytes.size()), bytes.size(), tensor::hash(bytes)};
  };
  std::vector<Extent> extents;
  extents.reserve(job::partition_count);
  for (std::size_t partition = 0; partition < job::partition_count; ++partition)
    extents.push_back(append(encode(rows_in(partition)).bytes()));
  const std::string text = nlohmann::json(label).dump();
  const Header header{.index = append(std::as_bytes(std::span(extents))),
                      .label = append(std::as_bytes(std::span(text)))};
  file.write(0, std::as_bytes(std::span(&header, 1)));
  file.sync();
}

}  // namespace

void write_rows(const std::filesystem::path& path, const Label& label,
                const std::function<Bundle(std::size_t)>& rows_in) {
  const std::filesystem::path draft = fmt::format("{}.{}.draft", path.string(), ::getpid());
  try {
    write_draft(draft, label, rows_in);
  } catch (const std::exception&) {
    std::error_code missing;
    std::filesystem::remove(draft, missing);
    throw;
  }
  std::filesystem::rename(draft, path);
  File(path.parent_path(), File::Mode::read).sync();
}

RowFile::RowFile(const std::filesystem::path& path)
    : path_(path), file_(path, File::Mode::read), extents_(job::partition_count) {
  Header header{.magic = {}};
  if (size_ >= sizeof header) file_.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != row_magic) refuse("it does not begin as a file of rows does");
  require_readable_version(path, header.version, format_version);
  const std::span index = std::as_writable_bytes(std::span(extents_));
  if (header.index.bytes != index.size()) refuse("its index has the wrong length");
  std::ranges::copy(read(header.index).bytes(), index.begin());
  try {
    label_ = nlohmann::json::parse(read(header.label).text()).get<Label>();
  } catch (const nlohmann::json::exception&) {
    refuse("its label is malformed");
  }
  if (!std::ranges::all_of(label_.forms, is_valid_form)) refuse("its label is malformed");
}

Buffer RowFile::read(const Extent& extent) const {
  if (extent.offset > size_ || extent.bytes > size_ - extent.offset) refuse("it is truncated");
  Buffer bytes = Buffer::unpooled(extent.bytes);
  file_.read(extent.offset, bytes.bytes());
  if (tensor::hash(bytes.bytes()) != extent.hash) refuse("this is not what was saved");
  return bytes;
}

Bundle RowFile::read(std::size_t partition) const {
  try {
    const Buffer bytes = read(extents_[partition]);
    return decode({&bytes, 1}, blank(label_.forms, Content::stored));
  } catch (const ProtocolError& error) {
    refuse(error.what());
  }
}

void RowFile::refuse(const std::string& cause) const {
  throw InputError(fmt::format("{}: the saved rows are damaged: {}", path_.string(), cause));
}

}  // namespace fedring::table
