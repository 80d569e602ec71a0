// For tests of the parts of state machines, which append their actions to a list.
#pragma once

#include <variant>
#include <vector>

namespace fedring::test {

/// The actions of one kind, in order.
template <class Kind, class Action>
std::vector<Kind> all_of_kind(const std::vector<Action>& actions) {
  std::vector<Kind> found;
  for (const Action& action : actions) {
    if (const auto* each = std::get_if<Kind>(&action)) found.push_back(*each);
  }
  return found;
}

}  // namespace fedring::test
