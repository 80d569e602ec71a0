// While the checkpoint of a round could still be lost, that round is not announced, and nobody trains on its
// model. Rounds are logged in order, with none missing. Steps may go on while one checkpoint is being
// written.
#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

class CheckpointsHold final : public Checker {
 public:
  explicit CheckpointsHold(const job::Job& job)
      : every_(job.checkpoint_every),
        last_(job.rounds),
        steps_(job.steps.has_value()),
        dp_(job.privacy.site_dp) {}

 private:
  void checkpoint_is_safe(const roles::aggregator::Progress& progress, std::uint64_t bits) override {
    require(bits == progress.digests.model, "the parts of the checkpoint of round {} are not one model",
            progress.finished.value);
    safe_ = progress.finished;
    if (progress.stopped_by) last_ = progress.finished.value;
  }

  void aggregator_starts(const std::optional<roles::aggregator::Progress>& /*resumed*/) override {
    logged_ = safe_.value_or(roles::Round{});
  }

  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    if (const auto* train = std::get_if<roles::trainer::Train>(&action)) {
      const std::uint64_t finished = train->base_version.round.previous().value;
      const std::uint64_t under_way = steps_ && !train->base_version.closing ? std::min(every_, finished) : 0;
      require(is_safe({finished - under_way}), "{} began round {} before its checkpoint was safe",
              who.id.text(), train->base_version.round.value);
    }
  }

  void aggregator_does(const roles::aggregator::Action& action) override {
    if (const auto* spend = std::get_if<roles::aggregator::Spend>(&action))
      is_budget_spent_ = !spend->total.plus(dp_.value(), 1).is_within(dp_.value());
  }

  void logged(const roles::events::Event& event) override {
    if (const auto* end = std::get_if<roles::events::RoundEnd>(&event)) {
      require(end->round == logged_.next(), "round {} was logged after round {}", end->round.value,
              logged_.value);
      require(is_safe(end->round), "round {} was announced before its checkpoint was safe", end->round.value);
      logged_ = end->round;
    } else if (std::holds_alternative<roles::events::Done>(event)) {
      require(logged_.value == last_ || is_budget_spent_, "the job ended after round {} of {}", logged_.value,
              last_);
    }
  }

  [[nodiscard]] bool is_safe(roles::Round finished) const {
    const std::uint64_t due = finished.value == last_ ? last_ : finished.value - finished.value % every_;
    return safe_ && safe_->value >= due;
  }

  std::uint64_t every_;
  std::uint64_t last_;
  bool steps_;
  std::optional<job::SiteDp> dp_;
  bool is_budget_spent_ = false;
  std::optional<roles::Round> safe_;
  roles::Round logged_;
};

}  // namespace

std::unique_ptr<Checker> check_checkpoints_hold(const job::Job& job) {
  return std::make_unique<CheckpointsHold>(job);
}

}  // namespace fedring::simulation
