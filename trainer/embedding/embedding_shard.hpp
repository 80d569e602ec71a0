// The rows that a trainer owns, which outlast views. It lives on the protocol's thread. The tables are
// touched only by work that is given to `run`.
#pragma once

#include "table/table.hpp"
#include "trainer/embedding/local_tables.hpp"
#include "uplink/uplink.hpp"

namespace fedring::trainer {

class EmbeddingShard {
 public:
  /// For work of unknown size.
  static constexpr std::size_t many_rows = UINT32_MAX;

  static std::size_t work_for(const table::Bundle& request);

  /// `local` is null if no table is.
  EmbeddingShard(channels::Loop& loop, uplink::Uplink& uplink, const table::Schema& schema,
                 const LocalTables* local, roles::trainer::Feed feed);
  EmbeddingShard(EmbeddingShard&&) = delete;

  [[nodiscard]] const table::Schema& schema() const { return schema_; }
  [[nodiscard]] const std::shared_ptr<const table::Owners>& owners() const { return owners_; }

  void perform(const roles::trainer::DivideRows& division);
  void perform(const roles::trainer::StepRows& step);
  void fetch_rows(const roles::trainer::FetchRows& fetch, const roles::KeptCheckpoints& checkpoints);

  /// From the aggregator. The answer is null if it has given none.
  void ask(const table::Bundle& request, const roles::BaseVersion& base_version,
           std::function<void(const std::shared_ptr<table::Bundle>&)> done);

  /// Does work on about that many rows, after all earlier work, and then calls back. If it is short, both
  /// happen at once, and otherwise the work is on another thread.
  void run(std::size_t rows, channels::Callback work, channels::Callback done = [] {});

  // For such work.
  [[nodiscard]] table::Bundle look_up(const table::Bundle& request) const;
  /// Keeps the gradient for the next step.
  void keep_gradient(std::shared_ptr<const table::Bundle> gradient) { gradient_ = std::move(gradient); }
  void store(const table::Bundle& rows, const job::Partitions& partitions);
  [[nodiscard]] table::Bundle changes() const;
  /// Takes the local tables' rows out of it.
  void save_local(const roles::trainer::GatherRows& gather, table::Bundle& changes) const;

  /// Once they are saved.
  void compact_local(roles::Round saved);

 private:
  /// This member's place among those that own any rows.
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
  std::size_t rows_at_once_;
  std::shared_ptr<const table::Owners> owners_;
  std::size_t under_way_ = 0;

  std::vector<table::Table> tables_;
  Share share_;
  std::shared_ptr<const table::Bundle> gradient_;

  channels::CancellationGuard alive_;
  channels::WorkerThread worker_{loop_};
  channels::WorkerThread compactor_{loop_};
};

}  // namespace fedring::trainer
