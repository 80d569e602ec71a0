#include "tensor/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/file.hpp"

namespace fedring::tensor {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored and sent little-endian");

using nlohmann::json;

constexpr std::uint64_t length_bytes = sizeof(std::uint64_t);
constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.
constexpr int max_header_depth = 3;

struct Extent {
  std::uint64_t begin;
  std::uint64_t end;
  auto operator<=>(const Extent&) const = default;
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
  header.erase("__metadata__");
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
  const auto dtype = dtype_named(type_name);
  if (!dtype)
    throw InputError(fmt::format("tensor {} has the unknown type {}", quote(name), quote(type_name)));
  return {name, *dtype, whole_numbers(name, entry, "shape")};
}

/// Where the layout's tensors lie in the data, which they must cover exactly.
std::vector<Extent> extents_of(const Layout& layout, const json& header, std::uint64_t data_bytes) {
  std::vector<Extent> extents;
  for (const Layout::Entry& entry : layout.entries()) {
    const std::string& name = entry.spec.name;
    const auto offsets = whole_numbers(name, header.at(name), "data_offsets");
    if (offsets.size() != 2 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != entry.bytes) {
      throw InputError(fmt::format("the offsets of tensor {} do not fit its shape", quote(name)));
    }
    extents.push_back({offsets[0], offsets[1]});
  }
  std::uint64_t covered = 0;
  for (const Extent& extent : std::multiset(extents.begin(), extents.end())) {
    if (extent.begin != covered) throw InputError("its tensors overlap or leave a gap");
    covered = extent.end;
  }
  if (covered != data_bytes) {
    throw InputError(fmt::format("{}: its tensors take {} bytes, and it has {}",
                                 covered > data_bytes ? "it is truncated" : "it is too long", covered,
                                 data_bytes));
  }
  return extents;
}

Model read(const File& file, Pool& pool) {
  const std::uint64_t size = file.size();
  if (size < length_bytes) throw InputError(size == 0 ? "it is empty" : "it is truncated");
  std::uint64_t header_bytes = 0;
  file.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > max_header_bytes) {
    throw InputError("it is in another format; save it with safetensors.torch.save_file");
  }
  if (header_bytes > size - length_bytes) throw InputError("it is truncated inside its header");

  const json header = parse_header(file.read_text(length_bytes, header_bytes));
  std::vector<Spec> specs;
  for (const auto& [name, entry] : header.items()) specs.push_back(spec_of(name, entry));
  Layout layout(std::move(specs));

  const std::uint64_t start = length_bytes + header_bytes;
  const std::vector<Extent> extents = extents_of(layout, header, size - start);
  Buffer data = pool.take(layout.bytes());
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Layout::Entry& entry = layout.entries()[i];
    file.read(start + extents[i].begin, data.slice(entry.offset, entry.bytes).bytes());
  }
  return {std::move(layout), std::move(data)};
}

}  // namespace

Model read_safetensors(const std::filesystem::path& path, Pool& pool) {
  try {
    return read(File(path, File::Mode::read), pool);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: not a valid safetensors file: {}", path.string(), error.what()));
  } catch (const RunError& error) {
    throw InputError(error.what());
  }
}

void write_safetensors(const std::filesystem::path& path, const Model& model) {
  json header = json::object();
  for (const auto& [spec, offset, bytes] : model.layout.entries()) {
    header[spec.name] = {
        {"dtype", name_of(spec.dtype)}, {"shape", spec.shape}, {"data_offsets", {offset, offset + bytes}}};
  }
  std::string text = header.dump();
  text.append((length_bytes - text.size() % length_bytes) % length_bytes, ' ');
  const std::uint64_t header_bytes = text.size();

  const File file(path, File::Mode::replace);
  file.write(0, std::as_bytes(std::span(&header_bytes, 1)));
  file.write(length_bytes, std::as_bytes(std::span(text)));
  file.write(length_bytes + header_bytes, model.data.bytes());
  file.sync();
}

}  // namespace fedring::tensor
