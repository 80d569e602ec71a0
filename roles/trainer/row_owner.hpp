// One member's part in keeping the tables that are on its ring.
//
// The aggregator holds the authoritative rows of a table, and the site's folder holds those of a local table.
// Each member *owns* copies of some partitions, and knows for each partition the round whose first rows the
// copy has. A new round, a joiner and a death are then all the same case: some owner has partitions that are
// not this round's, and the committer fetches what has changed in them. The rows that a round itself changes
// are *dirty*. Dirty rows go up with the commit, and are then dropped.
#pragma once

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

class RowOwner {
 public:
  explicit RowOwner(Actions& actions) : actions_(actions) {}

  /// The view has changed or ended. Cancels any fetch, and has the partitions divided again.
  void interrupt();
  /// This member is out of the ring. Other members take over its partitions, and may change them before it is
  /// back.
  void leave();
  void begin_round(const BaseVersion& base_version);
  [[nodiscard]] const RowStatus& row_status() const { return row_status_; }

  void divide(const View& view, Rank rank, std::span<const MemberState> ring);

  /// For the committer.
  void fetch(std::span<const MemberState> ring);
  void on(const RowsFetched& fetched, Time now);
  /// Sends the fetch, or sends it again.
  void advance(const KeptCheckpoints& checkpoints, Time now);
  void share(const job::Partitions& partitions);
  void on_shared(const job::Partitions& partitions);

  void on_reduced(ViewNumber view, std::span<const MemberState> ring);
  void step();

  void gather(std::span<const MemberState> ring, Round saved, const UpdateId& update);
  void set_gathered(bool gathered) { row_status_.gathered = gathered; }

 private:
  void set_version(const job::Partitions& partitions, const BaseVersion& base_version);

  Actions& actions_;
  BaseVersion base_version_;
  RowStatus row_status_;
  bool new_round_ = false;
  job::Partitions own_;
  std::vector<BaseVersion> versions_{job::partition_count};
  Incarnation aggregator_;  // The incarnation that opened the rounds in `versions_`.
  Step reduced_;            // The step whose row gradients this owner holds.

  FetchSerial serial_;  // Of the fetch that is wanted.
  std::optional<Need> wanted_;
  std::optional<Time> fetch_at_;  // Empty while a fetch is under way.
  FetchedRowsId fetched_;
};

}  // namespace fedring::roles::trainer
