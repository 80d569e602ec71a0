// A JSON text as a tree whose values know their lines, and the list of problems that were found in the text.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace fedring::job {

struct Value {
  enum class Kind : std::uint8_t { null, boolean, number, text, list, object };

  Kind kind = Kind::null;
  std::string text;  ///< A string's contents, or how any other scalar is written.
  double number = 0;
  std::optional<std::uint64_t> whole;  ///< Set for 2 and for 2.0.
  std::vector<Value> children;

  std::string key;   ///< Within its parent object.
  std::string path;  ///< From the root: "model.hidden[0]".
  std::size_t line = 1;
  /// The keys that were looked up in this object. Any other key in it is unknown.
  std::vector<std::string> known_keys;
};

class Document {
 public:
  static constexpr std::size_t max_depth = 32;

  /// Throws InputError if `text` is not JSON. Duplicate keys become problems.
  Document(std::string file, const std::string& text);

  [[nodiscard]] Value& root() { return root_; }
  void complain(std::size_t line, const std::string& path, const std::string& cause);

  /// Adds the unknown keys to the problems, and throws them all, in line order, as one InputError.
  void throw_problems();

 private:
  void find_unknown_keys(const Value& value);

  std::string file_;
  Value root_;
  std::multimap<std::size_t, std::string> problems_;  // By line.
};

/// The value as compact JSON, with its keys and numbers as written. An object's own keys that are in
/// `left_out` are left out.
std::string json_of(const Value& value, const std::set<std::string>& left_out = {});

/// The path of `key` inside the object at `parent`.
std::string path_of(const std::string& parent, const std::string& key);

}  // namespace fedring::job
