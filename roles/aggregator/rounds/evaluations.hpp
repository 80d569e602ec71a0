// Combines the evaluations that commits bring. Each commit evaluates the model that it started from.
#pragma once

#include <vector>

#include "roles/aggregator/rounds/commits.hpp"

namespace fedring::roles::aggregator {

/// One model's evaluation, over all commits.
struct ModelEvaluation {
  Round round;  ///< The round that the model came out of.
  Evaluation whole;
  std::map<std::string, Evaluation> realms;  ///< As in `Summary::realms`.

  [[nodiscard]] events::Eval event() const;
};

/// One for each model that a commit has evaluated, on any number of samples, in the order of their rounds.
std::vector<ModelEvaluation> evaluations_in(const Commits& commits);

}  // namespace fedring::roles::aggregator
