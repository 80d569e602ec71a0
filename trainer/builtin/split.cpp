#include "trainer/builtin/split.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <map>

#include "trainer/builtin/random.hpp"

namespace fedring::builtin {

std::vector<std::uint32_t> split(std::span<const std::uint32_t> labels, const job::Split& how, Share share,
                                 std::uint64_t seed) {
  assert(share.index < share.of);
  std::map<std::uint32_t, std::vector<std::uint32_t>> groups;
  for (std::uint32_t row = 0; row < labels.size(); ++row)
    groups[how.dirichlet_alpha ? labels[row] : 0].push_back(row);

  Random random(seed, "split");
  std::vector<std::uint32_t> rows;
  for (auto& [label, group] : groups) {
    random.shuffle(group);
    // Gamma draws divided by their sum are Dirichlet. With a tiny alpha they can all underflow.
    std::vector<double> bounds{0};
    for (std::size_t i = 0; i < share.of; ++i) {
      const double weight = how.dirichlet_alpha ? random.gamma(*how.dirichlet_alpha) : 1;
      bounds.push_back(bounds.back() + std::max(weight, std::numeric_limits<double>::min()));
    }
    const auto cut = [&bounds, &items = group](std::size_t i) {
      return items.begin() + std::lround(bounds[i] / bounds.back() * static_cast<double>(items.size()));
    };
    rows.insert(rows.end(), cut(share.index), cut(share.index + 1));
  }
  std::ranges::sort(rows);
  return rows;
}

}  // namespace fedring::builtin
