#include "tests/support/files.hpp"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace fedring::test {
namespace {

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T value_at(const std::string& bytes, std::size_t offset) {
  if (offset + sizeof(T) > bytes.size()) throw std::runtime_error("the model file is too short");
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

}  // namespace

TempFolder::TempFolder() {
  std::string name = fs::temp_directory_path() / "fedring-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a temporary folder");
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(const std::string& name, const std::string& bytes) const {
  fs::path path = path_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string program(const std::string& name) { return fs::path(FEDRING_PROGRAMS) / name; }

fs::path source_folder() { return FEDRING_SOURCE; }

std::string safetensors_of(const std::string& header, const std::string& data) {
  return bytes_of<std::uint64_t>(header.size()) + header + data;
}

std::string safetensors_of(const Weights& weights) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (auto each = weights.rbegin(); each != weights.rend(); ++each) {  // NOLINT(modernize-loop-convert)
    const std::size_t begin = data.size();
    for (const double value : each->second.values) data += bytes_of(static_cast<float>(value));
    header[each->first] = {
        {"dtype", "F32"}, {"shape", each->second.shape}, {"data_offsets", {begin, data.size()}}};
  }
  return safetensors_of(header.dump(), data);
}

Weights read_weights(const fs::path& path) {
  const std::string bytes = read_file(path);
  const auto header_bytes = value_at<std::uint64_t>(bytes, 0);
  const auto header = nlohmann::json::parse(bytes.substr(8, header_bytes));
  Weights weights;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    Values& tensor = weights[name] = {entry.at("shape")};
    const std::vector<std::size_t> offsets = entry.at("data_offsets");
    for (std::size_t at = offsets[0]; at < offsets[1]; at += sizeof(float)) {
      tensor.values.push_back(value_at<float>(bytes, 8 + header_bytes + at));
    }
  }
  return weights;
}

}  // namespace fedring::test
