#include "orchestrator/simulation/processes/simulated_rows.hpp"

#include <utility>

namespace fedring::simulation {

using namespace roles::trainer;

void check_owners(std::span<const RowMove> moves) {
  job::Partitions covered;
  std::optional<std::uint64_t> steps;
  for (const RowMove& move : moves) {
    require(move.kind == moves.front().kind && move.base_version == moves.front().base_version,
            "the members of a ring disagree on which rows to move");
    if (move.kind == RowMove::Kind::share) continue;
    require((covered & move.held).none(), "a partition has two owners");
    covered |= move.held;
    if (move.held.none() || !move.steps) continue;
    require(steps.value_or(*move.steps) == *move.steps, "the owners of a table have taken different steps");
    steps = move.steps;
  }
  require(moves.front().kind != RowMove::Kind::look_up || covered.all(),
          "rows were looked up that nobody has");
}

void SimulatedRows::on(const DivideRows& division) {
  for (std::size_t partition = 0; partition < own_.size(); ++partition)
    own_[partition] = division.owners[partition] == division.rank;
  held_ &= own_;
  gradient_.reset();
  if (division.new_round) steps_ = 0;
  if (own_.none()) lose_track();
}

void SimulatedRows::on(const StepRows& /*step*/) {
  require(gradient_.has_value(), "rows took a step without its gradient");
  if (steps_) steps_ = mix(*steps_, gradient_.value());
  gradient_.reset();
}

// Now and then a fetch fails, or gets only some of the partitions.
void SimulatedRows::on(const FetchRows& fetch) {
  const auto draw = env_.world.between({}, Duration(15)).count();
  const job::Partitions lower_half = ~job::Partitions() >> (job::partition_count / 2);
  job::Partitions given = draw == 0 ? job::Partitions() : fetch.need.partitions;
  if (draw < 5 && (given & lower_half).any()) given &= lower_half;
  env_.world.after(env_.transfer_time() / 8, process_,
                   [this, fetched = RowsFetched{fetch.serial, given}] { feed_(fetched); });
}

RowMove SimulatedRows::row_move(RowMove::Kind kind, const roles::BaseVersion& base_version,
                                decltype(RowMove::outcome) outcome) const {
  return {kind, base_version, base_version == base_version_ ? held_ : job::Partitions(), steps_,
          std::move(outcome)};
}

// An aggregator does not always answer.
RowMove SimulatedRows::move(const LookUp& lookup) const {
  if (!env_.job.steps) return row_move(RowMove::Kind::look_up, lookup.base_version, lookup.keys);
  return row_move(RowMove::Kind::pull, lookup.base_version, env_.world.one_in(20) ? nullptr : lookup.keys);
}

RowMove SimulatedRows::move(const GatherRows& gather) const {
  return row_move(RowMove::Kind::gather, gather.base_version, gather.update);
}

RowMove SimulatedRows::move(const ShareRows& share) {
  if (std::exchange(base_version_, share.base_version) != share.base_version) held_.reset();
  held_ |= share.partitions & own_;
  return row_move(RowMove::Kind::share, share.base_version, {});
}

}  // namespace fedring::simulation
