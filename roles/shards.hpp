// The lead's dealings with the shards: who they are, what they were ordered to do, and what all have done.
//
// A shard's part of the model is in its memory alone. So once orders have been given, the loss of any shard
// ends this life of the aggregator, and all shards go back to the checkpoint together.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "job/tier.hpp"
#include "roles/aggregator_io.hpp"

namespace fedring::roles::aggregator {

class Shards {
 public:
  struct Loss {
    std::uint64_t shard = 0;
    std::string cause;
  };

  /// `beacon` is the lead's. It and `tier` must outlive this object.
  Shards(const job::Tier& tier, const Beacon& beacon, Actions& actions);

  void enlist(LinkId link, const Enlist& enlist);
  void lose(LinkId link);
  /// `elapsed` leaves out time in which the lead itself did not run.
  void tick(Duration elapsed);
  /// Takes the report in, and says from which shard it is. Nothing if the link is none's.
  std::optional<std::uint64_t> hear(const Reported& reported);

  [[nodiscard]] bool all_here() const { return seats_.size() == role_.shards; }
  [[nodiscard]] std::vector<std::string> missing() const;
  /// Where committers dial each.
  [[nodiscard]] std::vector<std::string> addresses() const;
  [[nodiscard]] const std::optional<Loss>& loss() const { return loss_; }

  /// Gives the order a new edition.
  template <class Making>
  void make(Making order) {
    order.edition = edition_ = edition_.next();
    made_ = {};
    command(order);
  }
  /// Once all have carried out the last such order.
  [[nodiscard]] std::optional<Made> made() const;
  /// With the model that was last made, or else with the same as before. Only the uploads that `last` are
  /// still held.
  void turn(Turn turn, bool to_the_made, const std::function<bool(const UploadId&)>& last);
  void invite(std::vector<RingId> rings) { command(Invite{std::move(rings)}); }
  void write(Round finished, Round oldest_kept) { command(Write{finished, oldest_kept}); }
  /// The hash of the optimiser's state, once all have written. It is given once.
  std::optional<std::uint64_t> take_written();
  void dismiss(Exit::Outcome outcome, const std::string& cause);

  /// Once all hold the upload, what is true of all its parts.
  [[nodiscard]] std::optional<Holds> hold(const UploadId& upload) const;
  /// Those that have yet to make what was last ordered, or else to write.
  [[nodiscard]] std::vector<std::string> owing(bool writing) const;
  /// What has been reported since the last call.
  events::Traffic take_traffic();

 private:
  struct Seat {
    LinkId link;
    Incarnation incarnation;
    std::string address;
    Duration silent{};
  };
  struct Answers {
    std::set<std::uint64_t> shards;
    Seals seals;
    Holds upload;
    Payload tensors;
    Magnitudes magnitudes;
    bool finite = true;
  };

  [[nodiscard]] std::optional<Dismiss> objection(const Enlist& enlist) const;
  void vacate(std::uint64_t shard, const std::string& cause);
  void command(const Order& order);
  void count(const events::Traffic& traffic);
  [[nodiscard]] bool from_all(const Answers& answers) const { return answers.shards.size() == role_.shards; }

  const job::Job& job_;
  const job::AggregatorRole& role_;
  const Beacon& beacon_;
  Actions& actions_;
  std::map<std::uint64_t, Seat> seats_;
  bool commanded_ = false;
  std::optional<Loss> loss_;

  Edition edition_;
  Answers made_;
  Answers written_;
  std::map<UploadId, Answers> held_;
  events::Traffic traffic_;
};

}  // namespace fedring::roles::aggregator
