#include "tensor/files/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::tensor {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored and sent little-endian");

using nlohmann::json;

constexpr std::uint64_t length_bytes = sizeof(std::uint64_t);
/// Other readers stop at 100 MB. The optimiser's state, which only fedring reads, names a parameter three
/// times.
constexpr std::uint64_t max_header_bytes = 400'000'000;
constexpr int max_header_depth = 3;
constexpr std::string_view complex64 = "C64";

struct ByteRange {
  std::uint64_t begin;
  std::uint64_t end;
  auto operator<=>(const ByteRange&) const = default;
};

json parse_header(const std::string& text) {
  std::set<std::string> names;
  const auto inspect = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth > max_header_depth) throw InputError("its header is nested too deeply");
    if (event == json::parse_event_t::key && depth == 1 && !names.insert(value.get<std::string>()).second) {
      throw InputError(fmt::format("two tensors are named {}", quote(value.get<std::string>())));
    }
    return true;
  };
  json header = json::parse(text, inspect, /*allow_exceptions=*/false);
  if (!header.is_object()) throw InputError("its header is not a JSON object");
  return header;
}

std::vector<std::uint64_t> whole_numbers(const std::string& name, const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, &json::is_number_unsigned)) {
    throw InputError(fmt::format("tensor {} has no valid \"{}\"", quote(name), key));
  }
  return list->get<std::vector<std::uint64_t>>();
}

Spec spec_of(const std::string& name, const json& entry) {
  const auto type = entry.find("dtype");
  const std::string type_name = type != entry.end() && type->is_string() ? type->get<std::string>() : "";
  if (type_name.starts_with("F8_"))
    return {.name = name,
            .dtype = Dtype::u8,
            .shape = whole_numbers(name, entry, "shape"),
            .stored_as = type_name};
  if (type_name == complex64) {
    Spec pairs{.name = name, .shape = whole_numbers(name, entry, "shape"), .stored_as = type_name};
    pairs.shape.push_back(2);
    return pairs;
  }
  const auto dtype = dtype_named(type_name);
  if (!dtype)
    throw InputError(fmt::format("tensor {} has the unknown type {}", quote(name), quote(type_name)));
  return {name, *dtype, whole_numbers(name, entry, "shape")};
}

/// Where the layout's tensors lie in the file's data. They must cover the data exactly.
std::vector<ByteRange> ranges_of(const Layout& layout, const json& header, std::uint64_t data_bytes) {
  std::vector<ByteRange> ranges;
  for (const Layout::Entry& entry : layout.entries()) {
    const std::string& name = entry.spec.name;
    const auto offsets = whole_numbers(name, header.at(name), "data_offsets");
    if (offsets.size() != 2 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != entry.bytes) {
      throw InputError(fmt::format("the offsets of tensor {} do not fit its shape", quote(name)));
    }
    ranges.push_back({offsets[0], offsets[1]});
  }
  std::uint64_t covered = 0;
  for (const ByteRange& range : std::multiset(ranges.begin(), ranges.end())) {
    if (range.begin != covered) throw InputError("its tensors overlap or leave a gap");
    covered = range.end;
  }
  if (covered != data_bytes) {
    throw InputError(fmt::format("{}: its tensors take {} bytes, and it has {}",
                                 covered > data_bytes ? "it is truncated" : "it is too long", covered,
                                 data_bytes));
  }
  return ranges;
}

}  // namespace

SafetensorsFile SafetensorsFile::open(const std::filesystem::path& path) {
  try {
    return SafetensorsFile(File(path, File::Mode::read));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: not a valid safetensors file: {}", path.string(), error.what()));
  } catch (const RunError& error) {
    throw InputError(error.what());
  }
}

SafetensorsFile::SafetensorsFile(File file) : file_(std::move(file)) {
  const std::uint64_t size = file_.size();
  if (size < length_bytes) throw InputError(size == 0 ? "it is empty" : "it is truncated");
  std::uint64_t header_bytes = 0;
  file_.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > max_header_bytes) {
    throw InputError("it is in another format; save it with safetensors.torch.save_model");
  }
  if (header_bytes > size - length_bytes) throw InputError("it is truncated inside its header");

  json header = parse_header(file_.read_text(length_bytes, header_bytes));
  for (const auto& [key, value] : header["__metadata__"].items()) {
    if (value.is_string()) metadata_[key] = value;
  }
  header.erase("__metadata__");
  std::vector<Spec> specs;
  for (const auto& [name, entry] : header.items()) specs.push_back(spec_of(name, entry));
  layout_ = Layout(std::move(specs));

  const std::uint64_t start = length_bytes + header_bytes;
  const std::vector<ByteRange> ranges = ranges_of(layout_, header, size - start);
  for (std::size_t i = 0; i < ranges.size(); ++i)
    offsets_[layout_.entries()[i].spec.name] = start + ranges[i].begin;
}

void SafetensorsFile::read(const Spec& spec, std::uint64_t offset, std::span<std::byte> out) const {
  const std::string* name = &spec.name;
  for (const std::string& alias : spec.aliases) {
    if (!offsets_.contains(*name)) name = &alias;
  }
  file_.read(offsets_.at(*name) + offset, out);
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path,
                                     std::initializer_list<const Layout*> layouts, Pool& pool,
                                     const std::map<std::string, std::string>& metadata)
    : file_(path, pool) {
  // Readers map the file, so the widest types of all layouts come first, which keeps each tensor aligned.
  std::multimap<Dtype, const Layout::Entry*> entries;
  for (const Layout* layout : layouts) {
    for (const Layout::Entry& entry : layout->entries())
      entries.emplace(entry.spec.stored_as == complex64 ? Dtype::f64 : entry.spec.dtype, &entry);
  }
  // Some releases of transformers load no file without this entry.
  json header{{"__metadata__", {{"format", "pt"}}}};
  header["__metadata__"].update(metadata);
  std::uint64_t end = 0;
  for (const auto& [dtype, entry] : entries) {
    std::vector<std::uint64_t> shape = entry->spec.shape;
    if (entry->spec.stored_as == complex64) shape.pop_back();
    header[entry->spec.name] = {{"dtype", entry->spec.stored_as.value_or(std::string(name_of(dtype)))},
                                {"shape", shape},
                                {"data_offsets", {end, end + entry->bytes}}};
    offsets_[entry->spec.name] = end;
    end += entry->bytes;
  }
  header_ = header.dump();
  header_.append((length_bytes - header_.size() % length_bytes) % length_bytes, ' ');
}

void SafetensorsWriter::write_header() {
  const std::uint64_t header_bytes = header_.size();
  file_.write(0, std::as_bytes(std::span(&header_bytes, 1)));
  file_.write(length_bytes, std::as_bytes(std::span(header_)));
}

void SafetensorsWriter::write(const Spec& spec, std::uint64_t offset, std::span<const std::byte> bytes) {
  file_.write(position_of(spec) + offset, bytes);
}

std::uint64_t SafetensorsWriter::position_of(const Spec& spec) const {
  return length_bytes + header_.size() + offsets_.at(spec.name);
}

}  // namespace fedring::tensor
