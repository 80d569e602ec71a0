#include "job/parse/document.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

using nlohmann::json;

constexpr std::size_t most_problems_shown = 100;
constexpr std::size_t longest_key_shown = 200;
constexpr double largest_exact_whole = 0x1p53;

/// Explains a syntax error. The usual mistakes get their own words. The rest get the JSON library's message,
/// without its preamble.
std::string syntax_cause(std::string_view text, std::size_t at, std::string_view parser_message) {
  if (at >= text.size()) return "the file ends before the JSON does; a bracket or a quote is not closed";
  const std::size_t before = at == 0 ? std::string_view::npos : text.find_last_not_of(" \t\n", at - 1);
  if ((text[at] == '}' || text[at] == ']') && before != std::string_view::npos && text[before] == ',') {
    return "a comma comes before the closing bracket; remove it";
  }
  if (text[at] == '/' || text[at] == '#') return "JSON has no comments; remove this one";
  if (text[at] == '`') return "remove the Markdown fence around the JSON";
  if (text[at] == '\'' || text.substr(at).starts_with("“")) return "strings take straight double quotes";
  const std::size_t dash = parser_message.find(" - ");
  parser_message.remove_prefix(dash == std::string_view::npos ? parser_message.find(']') + 2 : dash + 3);
  return printable(parser_message.substr(0, std::min(parser_message.find("; last read"), longest_key_shown)));
}

/// Builds the tree from the parser's events. The parser reads from a stream, whose position gives the line.
class Builder final : public json::json_sax_t {
 public:
  Builder(Document& document, const std::string& file, const std::string& text)
      : document_(document), file_(file), text_(text), stream_(text) {}

  void build() { json::sax_parse(stream_, this); }

  bool null() override { return add({.text = "null"}); }
  bool boolean(bool value) override { return add({Value::Kind::boolean, value ? "true" : "false"}); }
  bool number_integer(std::int64_t value) override {
    return add({Value::Kind::number, std::to_string(value), static_cast<double>(value)});
  }
  bool number_unsigned(std::uint64_t value) override {
    return add({Value::Kind::number, std::to_string(value), static_cast<double>(value), value});
  }
  bool number_float(double value, const std::string& text) override {
    const bool whole = value >= 0 && value <= largest_exact_whole && value == std::floor(value);
    return add({Value::Kind::number, text.substr(0, longest_key_shown), value,
                whole ? std::optional(static_cast<std::uint64_t>(value)) : std::nullopt});
  }
  bool string(std::string& value) override { return add({Value::Kind::text, value}); }
  bool binary(json::binary_t& /*never in text*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Value::Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Value::Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    open_.back().key = key;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const json::exception& error) override {
    const std::size_t at = position - 1;
    const std::size_t line_start = at == 0 ? 0 : text_.rfind('\n', at - 1) + 1;
    throw InputError(fmt::format("{}:{}:{}: not valid JSON: {}", file_, line(), at - line_start + 1,
                                 syntax_cause(text_, at, error.what())));
  }

 private:
  struct Open {
    Value value;
    std::string key;  // The key of the child that comes next.
    std::set<std::string> keys;
  };

  /// The line of the last character that the parser has read.
  std::size_t line() {
    const auto read = static_cast<std::size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  Value placed(Value value) {
    value.line = line();
    if (open_.empty()) return value;
    const Value& parent = open_.back().value;
    value.key = open_.back().key;
    value.path = parent.kind == Value::Kind::list ? fmt::format("{}[{}]", parent.path, parent.children.size())
                                                  : path_of(parent.path, value.key);
    return value;
  }

  bool add(Value value) { return attach(placed(std::move(value))); }

  bool open(Value::Kind kind) {
    if (open_.size() == Document::max_depth) {
      throw InputError(fmt::format("{}:{}: nested more than {} deep", file_, line(), Document::max_depth));
    }
    open_.push_back({placed({kind})});
    return true;
  }

  bool close() {
    Value value = std::move(open_.back().value);
    open_.pop_back();
    return attach(std::move(value));
  }

  bool attach(Value value) {
    if (open_.empty()) {
      document_.root() = std::move(value);
    } else if (Open& parent = open_.back();
               parent.value.kind == Value::Kind::object && !parent.keys.insert(value.key).second) {
      document_.complain(value.line, value.path, "duplicate key; keep only one of them");
    } else {
      parent.value.children.push_back(std::move(value));
    }
    return true;
  }

  Document& document_;
  const std::string& file_;
  const std::string& text_;
  std::istringstream stream_;
  std::vector<Open> open_;
  std::size_t counted_ = 0;
  std::size_t line_ = 1;
};

}  // namespace

std::string json_of(const Value& value, const std::set<std::string>& left_out) {
  const bool is_object = value.kind == Value::Kind::object;
  if (value.kind == Value::Kind::text) return json(value.text).dump();
  if (!is_object && value.kind != Value::Kind::list)
    return value.text.size() < longest_key_shown ? value.text : json(value.number).dump();
  std::string entries;
  for (const Value& child : value.children) {
    if (is_object && left_out.contains(child.key)) continue;
    if (!entries.empty()) entries += ',';
    if (is_object) entries += json(child.key).dump() + ':';
    entries += json_of(child);
  }
  return is_object ? '{' + entries + '}' : '[' + entries + ']';
}

std::string path_of(const std::string& parent, const std::string& key) {
  if (parent.size() > longest_key_shown) return parent;  // Keeps a hostile file's tree small.
  return (parent.empty() ? "" : parent + ".") +
         (key.empty() || key.size() > longest_key_shown ? quote(key) : printable(key));
}

Document::Document(std::string file, const std::string& text) : file_(std::move(file)) {
  if (text.find_first_not_of(" \t\n") == std::string::npos) throw InputError(file_ + ": the file is empty");
  Builder(*this, file_, text).build();
}

void Document::complain(std::size_t line, const std::string& path, const std::string& cause) {
  problems_.emplace(line, fmt::format("{}:{}: {}{}{}", file_, line, path, path.empty() ? "" : ": ", cause));
}

void Document::find_unknown_keys(const Value& value) {
  for (const Value& child : value.children) {
    if (value.known_keys.empty() || std::ranges::count(value.known_keys, child.key) > 0) {
      find_unknown_keys(child);
    } else {
      complain(child.line, child.path, "unknown key; " + suggestion(child.key, value.known_keys));
    }
  }
}

void Document::throw_problems() {
  find_unknown_keys(root_);
  if (problems_.empty()) return;
  std::string all;
  std::size_t shown = 0;
  for (const auto& [line, message] : problems_) {
    if (shown == most_problems_shown) break;
    all += (shown++ == 0 ? "" : "\n") + message;
  }
  if (problems_.size() > most_problems_shown) {
    all += fmt::format("\n{}: and {} more", file_, problems_.size() - most_problems_shown);
  }
  throw InputError(all);
}

}  // namespace fedring::job
