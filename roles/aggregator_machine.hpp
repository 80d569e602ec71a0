// The lead's whole protocol: it gathers shards and trainers, opens rounds, counts commits and closes rounds.
// Membership is left to the channel manager inside it, and tensors to the shards.
#pragma once

#include <map>
#include <optional>

#include "roles/committer_links.hpp"
#include "roles/dashboard.hpp"
#include "roles/ledger.hpp"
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
    Round evaluated;  ///< The last round whose evaluation is in the log.
  };

  /// `job` must outlive the machine.
  Machine(const job::Job& job, Beginning beginning, Time now);
  Machine(Machine&&) = delete;

  Actions handle(const Input& input, Time now);

  /// What the broker is to say if it loses this aggregator.
  [[nodiscard]] Beacon will() const;
  [[nodiscard]] Roster roster() const;
  [[nodiscard]] const Legacy& legacy() const { return legacy_; }

 private:
  enum class Phase : std::uint8_t { gathering, preparing, seeding, loading, open, folding, ended };

  void on(const Tick&);
  void on(const BrokerUp&);
  void on(const BrokerDown&);
  void on(const Stop& stop);
  void on(const Heard& heard);
  void on(const Sighted& sighted);
  void on(const Received& received);
  void on(const Reported& reported);
  void on(const LinkLost& lost);
  void on(const Saved&);
  void on(const Broke& broke);

  void greet(LinkId link, const Hello& hello);
  void take_tender(const RingId& ring, const Basis& basis, Tender tender);
  void count_if_whole(const RingId& ring);

  void advance();
  void start_over(const Shards::Loss& loss);
  [[nodiscard]] bool waits_for_shards() const;
  [[nodiscard]] bool awaits(const TrainerId& id) const;
  [[nodiscard]] bool gathered() const;
  void begin();
  void take_made(const Seals& seals);
  void rescue_if_short();
  void get_seed();
  void open_round(std::vector<events::Event> news, bool save, bool changed);
  void select();
  [[nodiscard]] bool owes_commit(const RingId& ring) const {
    return selection_.has(ring) && !commits_.contains(ring);
  }
  void offer_round(const RingId& ring, LinkId link);
  [[nodiscard]] std::optional<Duration> time_left() const;
  [[nodiscard]] bool round_complete() const;
  void fold_ahead();
  void fold(std::vector<Fold::Term> terms);
  void close_round();
  void cut_off_stragglers();
  [[nodiscard]] std::optional<events::Eval> new_evaluation() const;
  void finish_round(std::optional<std::string> unchanged = {});
  [[nodiscard]] std::size_t able_rings() const;

  [[nodiscard]] std::vector<std::string> waiting_for() const;
  void send_beacon(const std::optional<TrainerId>& trainer = {});
  void end(Beacon::State state, Exit::Outcome outcome, const std::string& cause);
  void fail(const std::string& cause);

  const job::Job& job_;
  Legacy legacy_;
  Beacon beacon_;
  const std::optional<Progress> resumed_;
  const Round evaluated_;
  std::vector<TrainerId> awaited_;  // Who is expected before the first round opens.

  Actions actions_;
  ChannelManager manager_;
  CommitterLinks links_{job_, manager_, actions_};
  Shards shards_{job_, beacon_, actions_};
  Ledger ledger_{shards_, actions_};
  Selection selection_{job_};

  Time now_;
  Time ticked_at_;
  Time next_beacon_;
  Incarnation rival_;  // The last one heard.
  std::optional<Time> gathering_since_;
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
};

}  // namespace fedring::roles::aggregator
