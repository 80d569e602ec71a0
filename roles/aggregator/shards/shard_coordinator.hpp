// Tracks the shards for the coordinator: which have registered, which orders they were given, and which
// orders all have carried out.
//
// Every order goes to all shards, and is done when all have answered. Each order that makes a model has a new
// *candidate version*, so an answer to an order that has been superseded is ignored.
//
// A shard's part of the model is only in that shard's memory. So once orders have been given, the loss of any
// shard ends this incarnation of the aggregator, and all shards go back to the checkpoint together.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>

#include "job/tier.hpp"
#include "roles/aggregator/io.hpp"

namespace fedring::roles::aggregator {

class ShardCoordinator {
 public:
  struct Loss {
    std::uint64_t shard = 0;
    std::string cause;
  };

  /// `incarnation` and `address` are the coordinator's, which is also shard 0. The tier's job and `actions`
  /// must outlive this object.
  ShardCoordinator(const job::Tier& tier, Incarnation incarnation, std::string address, Time now,
                   Actions& actions);

  void register_shard(LinkId link, const RegisterShard& registration);
  void lose(LinkId link);
  /// Drops the shards that have been silent for too long.
  void tick(Time now);
  /// Returns the shard that the report is from, or nothing if no shard has that link.
  std::optional<std::uint64_t> hear(const Reported& reported);

  [[nodiscard]] bool all_here() const { return shards_.size() == role_.shards; }
  /// The names of the shards that have not registered.
  [[nodiscard]] std::vector<std::string> missing() const;
  /// Where committers dial each shard.
  [[nodiscard]] std::vector<std::string> addresses() const;
  /// The first shard that was lost after orders had been given.
  [[nodiscard]] const std::optional<Loss>& loss() const { return loss_; }

  /// Gives a Prepare, a Load or an Aggregate a new candidate version, and sends it.
  template <class Making>
  void make(Making order) {
    order.candidate = candidate_ = candidate_.next();
    ready_ = {};
    unmask_order_.reset();
    command(order);
  }
  /// Does nothing if the shards have already been ordered to aggregate the same terms in this round. An order
  /// to unmask is held back until all shards have the masked sum of its terms.
  void aggregate(Aggregate order);
  /// The candidate version, once all shards have made their parts of it.
  [[nodiscard]] std::optional<ModelReady> model() const;

  /// If `has_new_model`, the round starts from the candidate version, and otherwise from the same model as
  /// the round before. The uploads that are not `kept` are forgotten.
  void begin_round(BeginRound order, bool has_new_model, const std::function<bool(const UploadId&)>& kept);
  void invite(std::vector<RingId> rings) { command(Invite{std::move(rings)}); }
  /// The shards' reports on the upload, combined. Empty until every shard holds its part.
  [[nodiscard]] std::optional<UploadReceived> received(const UploadId& upload) const;

  void write(Round finished, Round oldest_kept) { command(Write{finished, oldest_kept}); }
  /// The hash of the optimiser's state, once all shards have written. The hash is returned once.
  std::optional<std::uint64_t> take_written();
  void shut_down(Exit::Outcome outcome, const std::string& cause);

  [[nodiscard]] std::vector<std::string> still_making() const { return names_outside(ready_.shards); }
  [[nodiscard]] std::vector<std::string> still_writing() const { return names_outside(written_.shards); }
  /// The bytes that the shards have reported since the last call.
  events::Traffic take_traffic() { return std::exchange(traffic_, {}); }

 private:
  struct Shard {
    LinkId link;
    Incarnation incarnation;
    std::string address;
    Duration silent{};
  };

  /// The answers of some shards, combined into one report.
  template <class Report>
  struct Answers {
    std::set<std::uint64_t> shards;
    Report combined;
    std::map<std::uint64_t, double> squares;  // Of an upload. They are added in the shards' order.
  };

  [[nodiscard]] std::optional<Shutdown> objection(const RegisterShard& registration) const;
  void drop(std::uint64_t shard, const std::string& cause);
  void command(const Order& order);
  void unmask_if_due();
  void add(std::uint64_t shard, const UploadReceived& part);
  void add(std::uint64_t shard, const ModelReady& part);
  void add(const events::Traffic& traffic);
  [[nodiscard]] bool is_all(const std::set<std::uint64_t>& shards) const {
    return shards.size() == role_.shards;
  }
  [[nodiscard]] std::vector<std::string> names_outside(const std::set<std::uint64_t>& shards) const;

  const job::Job& job_;
  const job::AggregatorRole& role_;
  Actions& actions_;
  std::map<std::uint64_t, Shard> shards_;
  Time ticked_at_;
  bool has_commanded_ = false;
  std::optional<Loss> loss_;
  CandidateVersion candidate_;
  std::vector<Aggregate::Term> terms_;     // Of the last Aggregate in this round.
  std::optional<Aggregate> unmask_order_;  // While it is held back.
  Answers<ModelReady> ready_;
  Answers<Written> written_;
  std::map<UploadId, Answers<UploadReceived>> received_;
  events::Traffic traffic_;
};

}  // namespace fedring::roles::aggregator
