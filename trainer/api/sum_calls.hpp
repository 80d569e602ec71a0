// Implements `Run::sum`, on the user's thread. roles/aggregator/requests/sums.hpp has the rules.
#pragma once

#include "trainer/api/current_round.hpp"

namespace fedring::trainer {

class SumCalls {
 public:
  /// `setup` and `round` must outlive this object.
  SumCalls(const Setup& setup, CurrentRound& round) : setup_(setup), round_(round) {}

  /// The next call makes the first sum of a round.
  void begin_round() { calls_ = 0; }
  Totals sum_before_loop(const Summands& own);
  /// The round must not run ahead.
  Totals sum_in_round(const Summands& own);

 private:
  Totals totals_in(const roles::SumReply& reply, const roles::Arrays& own);

  const Setup& setup_;
  CurrentRound& round_;
  std::uint64_t calls_ = 0;
};

}  // namespace fedring::trainer
