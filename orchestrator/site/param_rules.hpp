// The params that a site accepts for a program. A rule is written with a few of JSON Schema's keywords.
// Whatever no rule accepts is refused.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/parse/node.hpp"

namespace fedring::orchestrator {

struct ParamRule {
  std::string name;                  ///< In the object that the rule is for a member of.
  std::string type;                  ///< Empty if the rule has `choices`.
  std::vector<std::string> choices;  ///< As JSON.
  std::optional<double> minimum;
  std::optional<double> maximum;
  std::optional<std::uint64_t> max_items;
  std::vector<ParamRule> children;  ///< An object's rules for its members, or an array's one rule.
};

/// The rule for an object whose members have the rules in `node`, which may be empty.
ParamRule parse_param_rules(const job::Node& node);

/// Why the rule does not accept `params`, which is a JSON object.
std::optional<std::string> objection_to(const std::string& params, const ParamRule& rule);

}  // namespace fedring::orchestrator
