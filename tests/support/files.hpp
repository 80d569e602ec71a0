// Files for tests. Models are read and written here without the product's code.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace fedring::test {

namespace fs = std::filesystem;

/// A temporary folder, which the destructor removes with its contents.
class TempFolder {
 public:
  TempFolder();
  TempFolder(TempFolder&&) = delete;
  ~TempFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }
  /// Also makes the parent folders.
  fs::path write(const std::string& name, const std::string& bytes) const;  // NOLINT(modernize-use-nodiscard)

 private:
  fs::path path_;
};

/// Empty if there is no such file.
std::string read_file(const fs::path& path);

std::string program(const std::string& name);
fs::path source_folder();

struct Values {
  std::vector<std::size_t> shape;
  std::vector<double> values;
};
using Weights = std::map<std::string, Values>;

std::string safetensors_of(const std::string& header, const std::string& data);
/// As F32, in the reverse of the order that fedring writes.
std::string safetensors_of(const Weights& weights);
Weights read_weights(const fs::path& path);

}  // namespace fedring::test
