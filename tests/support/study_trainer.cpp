// A user's program for a study, for tests. Each round adds the param "step" to its one weight. It makes a sum
// before its loop and one in each round, and finishes the job once a model with a weight of 4 has been
// evaluated.
#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "diagnostics/error.hpp"
#include "trainer/api/run.hpp"

namespace {

int study() {
  const float step = nlohmann::json::parse(fedring::params()).at("step");
  std::vector<float> weight(1);
  double own = 0;
  const auto evaluate = [&]() -> fedring::Evaluation {
    const std::array scores{own, own + 0.5};
    const std::array<std::int64_t, 2> labels{0, 1};
    return {2, {{"weight", weight[0]}}, {{"auc", fedring::PooledMetric::auc(scores, labels)}}};
  };
  fedring::Run run = fedring::join({.tensors = {{"w", {1}, weight}}, .evaluate = evaluate});
  own = run.index() + 1;
  const fedring::Totals first = run.sum({{"n", {.values = {own}}}});
  double later = 0;
  for (fedring::Round& round : run.rounds()) {
    later += run.sum({{"n", {.values = {own}}}}).sums.at("n").values.at(0);
    if (const auto last = round.last_eval(); last && last->at("weight") >= 4) run.finish();
    weight[0] += step;
    std::ignore = round.count_batch(1);
  }
  fmt::print("{} trainers had {}, and then {}\n", first.trainers.size(), first.sums.at("n").values.at(0),
             later);
  return 0;
}

}  // namespace

int main() { return fedring::exit_status_of(study); }
