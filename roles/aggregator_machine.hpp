// The aggregator's whole protocol: it gathers trainers, opens rounds, counts commits and closes rounds.
// Membership is left to the channel manager inside it.
#pragma once

#include <map>
#include <optional>

#include "roles/channel_manager.hpp"
#include "roles/dashboard.hpp"

namespace fedring::roles::aggregator {

class Machine {
 public:
  struct Beginning {
    Incarnation incarnation;
    std::string address;  ///< Where committers dial it.
    /// From a checkpoint or from model.init. Without a model or `init`, a trainer is asked for one.
    Payload model;
    std::uint64_t model_hash = 0;
    job::Tensors tensors;
    /// The tensors in model.init, if it cannot be read until the trainers have said of which kind they are.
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

 private:
  enum class Phase : std::uint8_t { gathering, loading, seeding, open, folding, ended };

  struct Uplink {
    LinkId link;
    Hello hello;
  };

  /// Where a ring's transfer stood when its committer last dialled, and how often it has dialled without
  /// getting further.
  struct Redials {
    std::tuple<Round, std::optional<std::uint64_t>, std::optional<std::uint64_t>> place;
    int in_vain = 0;
  };

  void on(const Tick&);
  void on(const BrokerUp&);
  void on(const BrokerDown&);
  void on(const Stop& stop);
  void on(const Heard& heard);
  void on(const Sighted& sighted);
  void on(const Received& received);
  void on(const LinkLost& lost);
  void on(const Folded& folded);
  void on(const InitLoaded& loaded);
  void on(const Saved&);
  void on(const Broke& broke);

  void greet(const Received& received, const Hello& hello);
  void note_redial(const RingId& ring, const Hello& hello, std::optional<std::uint64_t> uploaded);
  void take_seed(const RingId& ring, const Received& seed);
  void take_commit(const RingId& ring, const Commit& commit, const Received& received);
  [[nodiscard]] bool is_committer(const Hello& hello) const;
  void hang_up(const RingId& ring);

  void advance();
  [[nodiscard]] bool awaits(const TrainerId& id) const;
  [[nodiscard]] bool gathered() const;
  void begin();
  void ask_for_seed();
  void start_rounds();
  void open_round(std::vector<events::Event> news, bool save);
  void offer_round(const RingId& ring, Uplink& uplink);
  [[nodiscard]] std::optional<Duration> time_left() const;
  [[nodiscard]] bool round_complete() const;
  void close_round();
  void cut_off_stragglers();
  [[nodiscard]] std::optional<events::Eval> new_evaluation() const;
  void finish_round(std::optional<std::string> note = {});
  void watch_committers();
  [[nodiscard]] std::size_t able_rings() const;

  [[nodiscard]] std::vector<std::string> waiting_for() const;
  void send_beacon(const std::optional<TrainerId>& trainer = {});
  void end(Beacon::State state, Exit::Outcome outcome, const std::string& cause);
  void fail(const std::string& cause);

  const job::Job& job_;
  Beacon beacon_;
  const bool resumed_;
  const bool has_init_;
  const Round evaluated_;
  std::vector<TrainerId> awaited_;  // Who is expected before the first round opens.

  Actions actions_;
  ChannelManager manager_;
  std::map<RingId, Uplink> uplinks_;
  std::map<TrainerId, Time> unlinked_since_;  // Committers with no uplink.

  std::map<RingId, Redials> redials_;

  Time now_;
  Time next_beacon_;
  Incarnation rival_;  // The last one heard.
  std::optional<Time> gathering_since_;
  Time able_at_;  // When the job last had the rings to finish a round.

  Phase phase_ = Phase::gathering;
  LinkId seeder_;
  Basis basis_;
  Payload model_;
  bool released_ = false;
  Time opened_at_{};
  Commits commits_;
};

}  // namespace fedring::roles::aggregator
