// The lead's whole protocol: it gathers shards and trainers, opens rounds, counts commits and closes rounds.
// Membership is left to the channel manager inside it, and tensors to the shards.
//
// In a middle aggregator it is handed each round, and makes of the commits only their mean.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "roles/committer_links.hpp"
#include "roles/dashboard.hpp"
#include "roles/ledger.hpp"
#include "roles/outliers.hpp"
#include "roles/participation.hpp"
#include "roles/selection.hpp"

namespace fedring::roles::aggregator {

class Machine {
 public:
  /// What one life of a process leaves to the next.
  struct Legacy {
    RunId run;  ///< Unless a checkpoint has another. It lasts, so that no life takes the last for a rival.
    std::optional<std::vector<TrainerId>> trainers;  ///< Newer than the checkpoint's members.
    int losses = 0;                                  ///< Of shards, since the last checkpoint.
    Time first_loss{};
    std::optional<Round> last;  ///< The round that an operator has made the last.
  };

  struct Beginning {
    Incarnation incarnation;
    Legacy legacy;
    std::string address;  ///< Where committers and shards dial it.
    /// The model's, if a checkpoint or the job says which they are. Otherwise the first trainer does.
    std::optional<job::Tensors> tensors;
    /// In that case, the tensors in model.init, which cannot say of which kind they are.
    std::optional<job::Tensors> init;
    std::optional<Progress> resumed;
    Round evaluated;                    ///< The last round whose evaluation is in the log.
    std::uint64_t memory = UINT64_MAX;  ///< Of one shard's machine.
    bool done = false;                  ///< Whether the log has an end since the checkpoint.
  };

  /// What a middle aggregator has to pass up. Each is given once.
  struct Yield {
    std::optional<job::Tensors> tensors;  ///< Once it is ready for rounds.
    std::optional<job::Columns> columns;  ///< With those.
    Payload seed;
    std::optional<Summary> summary;
    Payload change;
  };

  /// The job must outlive the machine.
  Machine(job::Tier tier, Beginning beginning, Time now);
  Machine(Machine&&) = delete;

  Actions handle(const Input& input, Time now);

  /// What the broker is to say if it loses this aggregator.
  [[nodiscard]] Beacon will() const;
  /// Of a job that is done or has failed.
  [[nodiscard]] std::optional<Ending> ending() const;
  [[nodiscard]] Roster roster() const;
  /// Whether it has the rings to finish a round.
  [[nodiscard]] bool is_able() const;
  [[nodiscard]] const Legacy& legacy() const { return legacy_; }
  Yield take_yield() { return std::exchange(yield_, {}); }

 private:
  enum class Phase : std::uint8_t { gathering, preparing, idle, seeding, loading, open, folding, ended };

  void leave_out(Duration frozen);

  void on(const Tick&);
  void on(const BrokerUp&);
  void on(const BrokerDown&);
  void on(const Stop& stop);
  void on(const StopRequest&);
  void on(const Heard& heard);
  void on(const Sighted& sighted);
  void on(const Relayed& relayed);
  void on(const Revoked& revoked);
  void on(const Received& received);
  void on(const Reported& reported);
  void on(const LinkLost& lost);
  void on(const Saved&);
  void on(const Broke& broke);
  void on(const Briefing& briefing);
  void on(const SeedWanted&);
  void on(const Handed& handed);
  void on(const Dismiss& dismiss);

  void greet(LinkId link, const Hello& hello);
  void take_tender(const RingId& ring, const Basis& basis, Tender tender);
  void count_if_whole(const RingId& ring);

  void advance();
  void take_made(const Made& made);

  // In aggregator_start.cpp.
  void start_over(const Shards::Loss& loss);
  void brief(const Presence& presence);
  /// What a middle aggregator has said of itself, if it is still gathering.
  [[nodiscard]] const Roster* muster_of(const TrainerId& id) const;
  [[nodiscard]] Duration gathering_time() const { return now_ - gathering_since_.value_or(now_); }
  [[nodiscard]] bool awaits(const TrainerId& id) const;
  [[nodiscard]] bool gathered() const;
  void begin();
  void seek_seed();
  void get_seed();
  void take_first_model(const Seals& seals);

  // In aggregator_middle.cpp.
  void pass_up(const Made& made);
  void pass_up_round(const Payload& change);

  void rescue_if_short();
  void open_round(std::vector<events::Event> news, bool save, bool changed);
  void turn(bool changed);
  [[nodiscard]] Progress progress() const;
  void select();
  [[nodiscard]] bool owes_commit(const RingId& ring) const {
    return selection_.basis_of(ring) && !commits_.contains(ring);
  }
  bool lets_go_on(const RingId& ring, const Hello& hello);
  void offer_round(const RingId& ring, LinkId link);
  [[nodiscard]] KeptCheckpoints checkpoints() const;
  void count_waiting();
  [[nodiscard]] std::optional<Duration> time_left() const;
  [[nodiscard]] Duration longest_wait() const { return std::max(job_.stall_timeout, job_.abandon_timeout); }
  [[nodiscard]] bool has_waited_enough() const;
  [[nodiscard]] bool has_quorum(std::size_t with_samples) const;
  [[nodiscard]] bool has_reached_target() const;
  [[nodiscard]] bool round_complete() const;
  void fold_ahead();
  void fold(std::vector<Fold::Term> terms);
  void close_round();
  void cut_off_stragglers();
  std::vector<events::Event> new_evaluations();
  void credit_commits();
  void finish_round(const std::optional<std::string>& unchanged = {});

  // In aggregator_status.cpp.
  [[nodiscard]] bool waits_for_shards() const;
  [[nodiscard]] std::vector<std::string> absent() const;
  [[nodiscard]] std::vector<std::string> waiting_for() const;

  void send_beacon(const std::optional<TrainerId>& trainer = {});

  // In aggregator_end.cpp.
  [[nodiscard]] bool is_last(Round round) const {
    return round.value == job_.rounds || round == legacy_.last;
  }
  void conclude();
  void end(Beacon::State state, Exit::Outcome outcome, const std::string& cause);
  void fail(const std::string& cause);

  const job::Tier tier_;
  const job::Job& job_ = tier_.job();
  const job::AggregatorRole& role_ = tier_.role();
  std::set<TrainerId> expected_ = tier_.expected();  // Without those whose kits are revoked.
  std::size_t quorum_ = tier_.quorum(expected_);
  Legacy legacy_;
  Beacon beacon_;
  const std::optional<Progress> resumed_;
  Round evaluated_;
  std::vector<TrainerId> awaited_;  // Who is expected before the first round opens.

  Actions actions_;
  ChannelManager manager_;
  CommitterLinks links_{job_, manager_, actions_};
  Shards shards_{tier_, beacon_, actions_};
  Ledger ledger_{shards_, resumed_ ? resumed_->checkpoints() : KeptCheckpoints{}, role_.keep_checkpoints,
                 actions_};
  Selection selection_{tier_};
  OutlierGuard guard_{role_.outlier_margin,
                      resumed_ ? resumed_->precedent.value_or(Precedent{}) : Precedent{}};
  Participation participation_{tier_, resumed_};

  Time now_;
  Time ticked_at_;
  Time next_beacon_;
  Incarnation rival_;  // The last one heard.
  std::optional<Time> gathering_since_;
  bool urged_ = false;  // It waits no longer for trainers that have yet to be started.
  std::map<TrainerId, std::pair<Roster, Time>> musters_;  // With when each was heard.
  Time able_at_;       // When the job last had the shards and the rings to finish a round.
  Time unblocked_at_;  // When it last was not waiting for the shards' own work.

  Phase phase_ = Phase::gathering;
  LinkId seeder_;
  Basis basis_;
  std::uint64_t frozen_hash_ = 0;
  std::uint64_t folds_ = 0;
  Time opened_at_{};
  Tenders tenders_;
  Commits commits_;
  std::vector<Fold::Term> folding_;  // What the shards were last told to fold in this round.
  std::map<RingId, Round> credits_;

  // Only in a middle aggregator.
  bool briefed_ = false;
  std::optional<Handed> handed_;  // Without its model.
  Round presumed_credit_;  // Of the rings that have had no commit folded since it started or went back.
  Yield yield_;
};

}  // namespace fedring::roles::aggregator
