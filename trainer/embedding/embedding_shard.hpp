// A trainer's part of the embedding tables that are placed on the ring.
//
// Each key belongs to a partition, and each partition to one member of the ring, its owner. This class holds
// the rows of the partitions that this member owns, and keeps them from one view to the next. At the
// committer it also fetches rows from the aggregator and from the site's folder. `RowTraffic` moves rows
// between members.
//
// It lives on the protocol's thread. Only work that is given to `run` may touch the tables.
#pragma once

#include "table/table.hpp"
#include "trainer/embedding/local_tables.hpp"
#include "uplink/uplink.hpp"

namespace fedring::trainer {

class EmbeddingShard {
 public:
  /// A row count for `run`, for work of unknown size.
  static constexpr std::size_t many_rows = UINT32_MAX;

  /// The row count to give `run` for a lookup.
  static std::size_t work_for(const table::Bundle& request);

  /// `local` is null if the model has no local table.
  EmbeddingShard(channels::Loop& loop, uplink::Uplink& uplink, const table::Schema& schema,
                 const LocalTables* local, roles::trainer::Feed feed);
  EmbeddingShard(EmbeddingShard&&) = delete;

  [[nodiscard]] const table::Schema& schema() const { return schema_; }
  [[nodiscard]] const std::shared_ptr<const table::Owners>& owners() const { return owners_; }

  void perform(const roles::trainer::DivideRows& division);
  void perform(const roles::trainer::StepRows& step);
  void perform(const roles::trainer::FetchRows& fetch);

  /// Looks rows up at the aggregator. `done` gets null if the aggregator has not answered.
  void ask(const table::Bundle& request, const roles::BaseVersion& base_version,
           std::function<void(const std::shared_ptr<table::Bundle>&)> done);

  /// Runs `work`, which touches about `rows` rows, after all earlier work, and then calls `done`. Short work
  /// runs at once if nothing is queued. Any other work runs on a worker thread.
  void run(std::size_t rows, channels::Callback work, channels::Callback done = [] {});

  // The next five functions may be called only by work that was given to `run`.
  [[nodiscard]] table::Bundle look_up(const table::Bundle& request) const;
  /// Keeps the gradient for the next step.
  void keep_gradient(std::shared_ptr<const table::Bundle> gradient) { gradient_ = std::move(gradient); }
  void store(const table::Bundle& rows, const job::Partitions& partitions);
  [[nodiscard]] table::Bundle changed_rows() const;
  /// Moves the local tables' rows out of `rows`, and saves them at the site.
  void save_local(const roles::trainer::GatherRows& gather, table::Bundle& rows) const;

  /// Merges the local tables' files up to round `saved`, on another thread.
  void compact_local(roles::Round saved);

 private:
  /// The partitions that this member owns, and its index among the members that own any.
  struct Share {
    job::Partitions partitions;
    std::size_t owner = 0;
    std::size_t owners = 1;
  };

  void deliver(const roles::trainer::FetchRows& fetch, const job::Partitions& partitions,
               const std::vector<uplink::Reply>& replies);

  channels::Loop& loop_;
  roles::trainer::Feed feed_;
  uplink::Uplink& uplink_;
  const table::Schema& schema_;
  const LocalTables* local_;
  std::size_t rows_at_once_;  // Work on more rows than this goes to `worker_`.
  std::shared_ptr<const table::Owners> owners_;
  std::size_t under_way_ = 0;  // The pieces of work that `worker_` has not finished.

  std::vector<table::Table> tables_;
  Share share_;
  std::shared_ptr<const table::Bundle> gradient_;

  channels::CancellationGuard alive_;
  channels::WorkerThread worker_{loop_};
  channels::WorkerThread compactor_{loop_};
};

}  // namespace fedring::trainer
