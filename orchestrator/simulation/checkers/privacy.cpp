// Under secure aggregation, no delta leaves a site without masks, and no mask hides two contents. The shares
// that sites release never let the aggregator unmask fewer sites than the threshold, or two different sums of
// one round. With site_dp, each noisy sum is charged before it is made, and the total stays within the
// budget.
#include "orchestrator/simulation/checkers/checker.hpp"
#include "roles/secure/terms.hpp"

namespace fedring::simulation {
namespace {

namespace secure = roles::secure;

class PrivacyHolds final : public Checker {
 public:
  explicit PrivacyHolds(const job::Job& job) : job_(job) {}

 private:
  struct Attempt {
    secure::Announcements roster;
    roles::BaseVersion base_version;
    std::map<std::string, std::uint64_t> contents;  // By realm.
    std::set<std::string> releasers;
  };

  void aggregator_does(const roles::aggregator::Action& action) override {
    if (const auto* spend = std::get_if<roles::aggregator::Spend>(&action)) {
      require(spend->total.sums == ++charged_, "a sum was refunded");
      require(spend->total.is_within(job_.privacy.site_dp.value()), "the budget was passed");
    }
    const auto* tell = std::get_if<roles::aggregator::Tell>(&action);
    const auto* request = tell != nullptr ? std::get_if<secure::Request>(&tell->message) : nullptr;
    if (request != nullptr && request->step == secure::Step::mask)
      attempts_[request->attempt].roster = request->roster;
  }

  void shard_aggregates(roles::CandidateVersion candidate, const roles::BaseVersion& /*base_version*/,
                        std::span<const WeightedSymbol> /*terms*/) override {
    sums_.insert(candidate);
    require(!job_.privacy.site_dp || sums_.size() <= charged_, "a sum was made before it was charged");
  }

  void trainer_does(const roles::Member& who, const roles::trainer::Action& action) override {
    const auto* tell = std::get_if<roles::trainer::Tell>(&action);
    if (tell == nullptr || !job_.privacy.threshold) return;
    if (tell->update && !std::holds_alternative<roles::InitialWeights>(tell->message))
      note_upload(who.id, *tell);
    const auto* reply = std::get_if<secure::Reply>(&tell->message);
    if (reply != nullptr && reply->step == secure::Step::unmask && !reply->shares.empty())
      note_release(who.id, attempts_.at(reply->attempt));
  }

  void note_upload(const roles::TrainerId& sender, const roles::trainer::Tell& tell) {
    require(tell.masking.has_value(), "{} sent its delta without masks", sender.text());
    const std::uint64_t bits = symbol_in(tell.update).bits;
    require(contents_.try_emplace(tell.masking.value().added.front(), bits).first->second == bits,
            "{} put two contents under one mask", sender.text());
    const auto& begun = std::get<roles::BeginCommit>(tell.message);
    Attempt& attempt = attempts_.at({begun.serial.value});
    attempt.base_version = begun.base_version;
    attempt.contents[sender.realm] = bits;
  }

  void note_release(const roles::TrainerId& releaser, Attempt& attempt) {
    attempt.releasers.insert(releaser.realm);
    if (attempt.releasers.size() <
        secure::Terms(job_, secure::Terms::Parties::sites).shares_needed(attempt.roster))
      return;
    require(attempt.contents.size() >= job_.privacy.threshold, "a sum of {} sites can be unmasked",
            attempt.contents.size());
    const auto& [round, model_hash, closing, run, fragment, previous] = attempt.base_version;
    require(unmasked_.try_emplace({run, round, fragment, model_hash}, attempt.contents).first->second ==
                attempt.contents,
            "two different sums of round {} can be unmasked", round.value);
  }

  const job::Job& job_;
  std::uint64_t charged_ = 0;
  std::set<roles::CandidateVersion> sums_;
  std::map<secure::Attempt, Attempt> attempts_;
  std::map<secure::MaskKey, std::uint64_t> contents_;  // By the seed.
  std::map<std::tuple<roles::RunId, roles::Round, std::uint64_t, std::uint64_t>,
           std::map<std::string, std::uint64_t>>
      unmasked_;
};

}  // namespace

std::unique_ptr<Checker> check_privacy(const job::Job& job) { return std::make_unique<PrivacyHolds>(job); }

}  // namespace fedring::simulation
