#include <boost/mp11/algorithm.hpp>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {

template <class Optimizer>
Optimizer parse_optimizer(const Node& node) {
  std::vector<std::string> names;
  boost::mp11::mp_for_each<Optimizer>([&](const auto& each) { names.emplace_back(each.name); });
  const auto name = node["name"].required("the choices are " + listing(names, names.size())).choice(names);
  if (!name) node.ignore_keys();
  Optimizer chosen;
  boost::mp11::mp_for_each<Optimizer>([&](auto each) {
    if (name != each.name) return;
    for (const Key& key : each.keys()) node[key.name].read(key.value, key.range);
    chosen = each;
  });
  return chosen;
}

template GradientOptimizer parse_optimizer(const Node&);
template ServerOptimizer parse_optimizer(const Node&);

}  // namespace fedring::job
