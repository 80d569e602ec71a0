// A trainer's share of an embedding table on its ring. In place of numbers, it records which partitions the
// trainer holds for which round, and which steps their rows have taken since.
#pragma once

#include "orchestrator/simulation/world/environment.hpp"

namespace fedring::simulation {

/// One member's part in an all-to-all.
struct RowMove {
  enum class Kind : std::uint8_t { look_up, pull, share, gather };

  Kind kind = Kind::look_up;
  roles::BaseVersion base_version;
  job::Partitions held;  ///< The partitions that the member holds for that round.
  /// A hash of every gradient that the rows have taken. Empty if the member has missed a part of the round.
  std::optional<std::uint64_t> steps;
  decltype(roles::trainer::Transferred::outcome) outcome;
};

/// Throws Violation unless each partition has one owner, and all have taken the same steps.
void check_owners(std::span<const RowMove> moves);

class SimulatedRows {
 public:
  SimulatedRows(Environment& env, ProcessRef process, roles::trainer::Feed feed)
      : env_(env), process_(std::move(process)), feed_(std::move(feed)) {}

  void on(const roles::trainer::DivideRows& division);
  void on(const roles::trainer::StepRows& step);
  void on(const roles::trainer::FetchRows& fetch);

  [[nodiscard]] RowMove move(const roles::trainer::LookUp& lookup) const;
  [[nodiscard]] RowMove move(const roles::trainer::GatherRows& gather) const;
  /// The rows are stored at once, so that a transfer that is cut short has left its mark.
  RowMove move(const roles::trainer::ShareRows& share);
  void keep_gradient(const Symbol& gradient) { gradient_ = gradient.bits; }
  /// From now on the member may miss steps.
  void lose_track() { steps_.reset(); }

 private:
  [[nodiscard]] RowMove row_move(RowMove::Kind kind, const roles::BaseVersion& base_version,
                                 decltype(RowMove::outcome) outcome) const;

  Environment& env_;
  ProcessRef process_;
  roles::trainer::Feed feed_;
  job::Partitions own_;
  job::Partitions held_;
  roles::BaseVersion base_version_;  // Of the partitions in `held_`.
  std::optional<std::uint64_t> gradient_;
  std::optional<std::uint64_t> steps_;
};

}  // namespace fedring::simulation
