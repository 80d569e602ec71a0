// A place in a job file, which may be empty. Reading a place as the wrong type or out of range notes a
// problem and gives nothing, so the parser carries on and the user sees every problem at once.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/job.hpp"
#include "job/parse/document.hpp"

namespace fedring::job {

class Node {
 public:
  /// The document's root.
  explicit Node(Document& document) : Node(document, document.root()) {}

  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] bool is(Value::Kind kind) const { return value_ != nullptr && value_->kind == kind; }
  /// The number of entries in an object or a list.
  [[nodiscard]] std::size_t size() const { return value_ == nullptr ? 0 : value_->children.size(); }
  [[nodiscard]] const std::string& key() const { return value_->key; }

  void complain(const std::string& cause) const;
  /// Complains if the place is empty, with a hint at what belongs there.
  [[nodiscard]] Node required(const std::string& hint) const;
  /// The same place, or an empty one if it holds something other than an object.
  [[nodiscard]] Node object() const;

  /// Looks up a key, which makes it a known key of this object.
  Node operator[](const std::string& key) const;
  /// Reports none of this object's keys as unknown. It is for when an earlier problem hides which keys the
  /// object may have.
  void ignore_keys() const;
  /// An object's members, whatever their keys.
  [[nodiscard]] std::vector<Node> members(std::size_t most) const;
  [[nodiscard]] std::vector<Node> items(std::size_t fewest, std::size_t most) const;

  [[nodiscard]] std::optional<std::string> text() const;
  [[nodiscard]] std::optional<std::string> choice(const std::vector<std::string>& choices) const;
  [[nodiscard]] std::optional<std::uint64_t> whole(std::uint64_t low, std::uint64_t high) const;
  [[nodiscard]] std::optional<double> number(const Range& range) const;
  /// A job's, a federation's or a program's name.
  [[nodiscard]] std::optional<std::string> name() const;
  /// A program with its arguments. The result is empty only if the place is.
  [[nodiscard]] std::vector<std::string> command() const;
  /// The value as compact JSON. An object's own keys that are in `left_out` are left out.
  [[nodiscard]] std::string json(const std::set<std::string>& left_out = {}) const;

  /// The `read` functions leave `target` at its default if the place is empty or wrong.
  void read(bool& target) const;
  void read(double& target, const Range& range) const { target = number(range).value_or(target); }
  void read_seconds(Duration& target, const Range& range) const;
  template <class Whole>
  void read(Whole& target, std::uint64_t low, std::uint64_t high) const {
    target = static_cast<Whole>(whole(low, high).value_or(target));
  }

 private:
  Node(Document& document, Value& value) : Node(document, &value, value.path, value.line) {}
  Node(Document& document, Value* value, std::string path, std::size_t line)
      : document_(&document), value_(value), path_(std::move(path)), line_(line) {}

  /// Complains unless the place is empty or `fits`. Returns whether there is a value that fits.
  [[nodiscard]] bool expect(bool fits, const std::string& expected) const;
  [[nodiscard]] std::vector<Node> children(std::size_t fewest, std::size_t most) const;

  Document* document_;
  Value* value_;
  std::string path_;
  std::size_t line_;
  bool parent_exists_ = true;  // A missing object is one problem, not one for each of its keys.
};

}  // namespace fedring::job
