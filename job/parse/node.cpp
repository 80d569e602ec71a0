#include "job/parse/node.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

using Kind = Value::Kind;

std::string describe(const Value& value) {
  if (value.kind == Kind::object) return "an object";
  if (value.kind == Kind::list) return "a list";
  return value.kind == Kind::text ? "the string " + quote(value.text) : value.text;
}

}  // namespace

void Node::complain(const std::string& cause) const { document_->complain(line_, path_, cause); }

Node Node::required(const std::string& hint) const {
  if (value_ == nullptr && parent_exists_) complain("missing; " + hint);
  return *this;
}

bool Node::expect(bool fits, const std::string& expected) const {
  if (value_ == nullptr) return false;
  if (!fits) complain(fmt::format("expected {}, found {}", expected, describe(*value_)));
  return fits;
}

Node Node::object() const {
  Node result = *this;
  if (!expect(is(Kind::object), "an object")) result.value_ = nullptr;
  return result;
}

Node Node::operator[](const std::string& key) const {
  Node missing(*document_, nullptr, path_of(path_, key), line_);
  missing.parent_exists_ = is(Kind::object);
  if (!missing.parent_exists_) return missing;
  if (std::ranges::count(value_->known_keys, key) == 0) value_->known_keys.push_back(key);
  const auto child = std::ranges::find(value_->children, key, &Value::key);
  return child == value_->children.end() ? missing : Node(*document_, *child);
}

void Node::ignore_keys() const {
  if (value_ != nullptr) value_->known_keys.clear();
}

std::vector<Node> Node::children(std::size_t fewest, std::size_t most) const {
  const std::size_t count = value_->children.size();
  if (count < fewest || count > most) {
    const std::string allowed = fewest == most ? std::to_string(most) : fmt::format("{} to {}", fewest, most);
    complain(fmt::format("expected {} entries, found {}", allowed, count));
    return {};
  }
  std::vector<Node> nodes;
  nodes.reserve(count);
  for (Value& child : value_->children) nodes.push_back(Node(*document_, child));
  return nodes;
}

std::vector<Node> Node::members(std::size_t most) const {
  return object() ? children(1, most) : std::vector<Node>{};
}

std::vector<Node> Node::items(std::size_t fewest, std::size_t most) const {
  return expect(is(Kind::list), "a list") ? children(fewest, most) : std::vector<Node>{};
}

std::optional<std::string> Node::text() const {
  if (!expect(is(Kind::text), "a string")) return std::nullopt;
  if (value_->text.find('\0') == std::string::npos) return value_->text;
  complain("a string cannot hold a NUL character");
  return std::nullopt;
}

std::optional<std::string> Node::choice(const std::vector<std::string>& choices) const {
  auto chosen = text();
  if (!chosen || std::ranges::count(choices, *chosen) > 0) return chosen;
  complain(fmt::format("{} is not available; {}", quote(*chosen),
                       choices.size() == 1 ? "this version has only " + quote(choices.front())
                                           : suggestion(*chosen, choices)));
  return std::nullopt;
}

std::optional<std::uint64_t> Node::whole(std::uint64_t low, std::uint64_t high) const {
  const std::optional<std::uint64_t> found = is(Kind::number) ? value_->whole : std::nullopt;
  const std::string expected =
      low == high ? std::to_string(low) : fmt::format("a whole number from {} to {}", low, high);
  return expect(found && *found >= low && *found <= high, expected) ? found : std::nullopt;
}

std::optional<double> Node::number(const Range& range) const {
  const bool fits = is(Kind::number) && range.contains(value_->number);
  return expect(fits, range.text()) ? std::optional(value_->number) : std::nullopt;
}

std::optional<std::string> Node::name() const {
  auto found = text();
  if (const auto fault = found ? fault_in_name(*found) : std::nullopt) complain(*fault);
  return found;
}

std::vector<std::string> Node::command() const {
  constexpr std::size_t most_words = 1024;
  std::vector<std::string> words;
  if (is(Kind::text)) {
    complain(R"(write the program and its arguments as a list, as in ["python", "train.py"])");
  } else {
    for (const Node& word : items(1, most_words)) {
      const auto found = word.text();
      if (words.empty() && found == "") word.complain("the program's name is empty");
      words.push_back(found.value_or(""));
    }
  }
  if (value_ != nullptr && words.empty()) words.emplace_back();
  return words;
}

std::string Node::json(const std::set<std::string>& left_out) const { return json_of(*value_, left_out); }

void Node::read(bool& target) const {
  if (expect(is(Kind::boolean), "true or false")) target = value_->text == "true";
}

void Node::read_seconds(Duration& target, const Range& range) const {
  if (const auto seconds = number(range)) {
    target = std::chrono::round<Duration>(std::chrono::duration<double>(*seconds));
  }
}

}  // namespace fedring::job
