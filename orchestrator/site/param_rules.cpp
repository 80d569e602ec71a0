#include "orchestrator/site/param_rules.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "diagnostics/wording.hpp"

namespace fedring::orchestrator {
namespace {

using Param = nlohmann::json;

constexpr std::size_t most_rules = 4096;
constexpr std::size_t longest_value_shown = 80;

ParamRule parse_rule(const job::Node& node) {
  ParamRule rule;
  if (node["enum"]) {
    for (const job::Node& choice : node["enum"].items(1, most_rules)) rule.choices.push_back(choice.json());
    return rule;
  }
  rule.type = node["type"]
                  .required(R"(give the rule a type, or list its values in "enum")")
                  .choice({"number", "integer", "boolean", "string", "array", "object"})
                  .value_or("");
  if (rule.type == "number" || rule.type == "integer") {
    constexpr double largest = std::numeric_limits<double>::max();
    rule.minimum = node["minimum"].number({-largest, largest});
    rule.maximum = node["maximum"].number({rule.minimum.value_or(-largest), largest});
  } else if (rule.type == "array") {
    rule.children = {parse_rule(node["items"].required("give the rule for each item").object())};
    rule.max_items = node["maxItems"].whole(0, most_rules);
  } else if (rule.type == "object") {
    rule = parse_param_rules(node["properties"].required("give a rule for each key"));
  } else if (rule.type.empty()) {
    node.ignore_keys();
  }
  return rule;
}

bool has_type(const Param& value, const std::string& type) {
  return type == "integer" ? value.is_number_integer() : type == value.type_name();
}

/// What the rule wants, if the value itself does not fit. Its members and items are not looked at.
std::optional<std::string> wanted_instead_of(const Param& value, const ParamRule& rule) {
  if (rule.type.empty()) {
    const auto is_same = [&](const std::string& choice) { return Param::parse(choice) == value; };
    if (std::ranges::any_of(rule.choices, is_same)) return std::nullopt;
    return "one of " + listing(rule.choices);
  }
  if (!has_type(value, rule.type)) return "the type " + rule.type;
  if (rule.minimum && value.get<double>() < *rule.minimum) return fmt::format("at least {}", *rule.minimum);
  if (rule.maximum && value.get<double>() > *rule.maximum) return fmt::format("at most {}", *rule.maximum);
  if (rule.max_items && value.size() > *rule.max_items) return "at most " + counted(*rule.max_items, "item");
  return std::nullopt;
}

std::string objection_to_key(const std::string& path, const std::string& key, const ParamRule& parent) {
  std::vector<std::string> names(parent.children.size());
  std::ranges::transform(parent.children, names.begin(), &ParamRule::name);
  return fmt::format("its policy does not accept {} in {}; {}", quote(key), path,
                     names.empty() ? "it accepts none" : suggestion(key, names));
}

std::optional<std::string> objection_at(const std::string& path, const Param& value, const ParamRule& rule) {
  if (const auto wanted = wanted_instead_of(value, rule))
    return fmt::format("{} is {}, and its policy takes {}", path, clipped(value.dump(), longest_value_shown),
                       *wanted);
  if (rule.type != "array" && rule.type != "object") return std::nullopt;
  for (const auto& [key, member] : value.items()) {
    const auto own =
        value.is_array() ? rule.children.begin() : std::ranges::find(rule.children, key, &ParamRule::name);
    if (own == rule.children.end()) return objection_to_key(path, key, rule);
    const std::string place =
        value.is_array() ? fmt::format("{}[{}]", path, key) : fmt::format("{}.{}", path, key);
    if (auto objection = objection_at(place, member, *own)) return objection;
  }
  return std::nullopt;
}

}  // namespace

ParamRule parse_param_rules(const job::Node& node) {
  ParamRule whole{.type = "object"};
  if (node.object().size() == 0) return whole;
  for (const job::Node& member : node.members(most_rules))
    whole.children.emplace_back(parse_rule(member.object())).name = member.key();
  return whole;
}

std::optional<std::string> objection_to(const std::string& params, const ParamRule& rule) {
  return objection_at("params", Param::parse(params), rule);
}

}  // namespace fedring::orchestrator
