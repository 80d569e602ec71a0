// No committer can read a model that may yet be withdrawn, if that model has two or more commits of other
// realms.
#include <map>
#include <set>

#include "orchestrator/simulation/checkers/checker.hpp"

namespace fedring::simulation {
namespace {

class Secrecy final : public Checker {
 public:
  explicit Secrecy(const job::Job& job)
      : needs_encryption_(!job.privacy.threshold &&
                          !(job.steps && job.steps->schedule == job::Steps::Schedule::priority)) {}

 private:
  void aggregator_does(const roles::aggregator::Action& action) override {
    const auto* command = std::get_if<roles::aggregator::Command>(&action);
    if (command == nullptr) return;
    if (const auto* order = std::get_if<roles::Aggregate>(&command->order))
      orders_[order->candidate] = *order;
    if (const auto* order = std::get_if<roles::BeginRound>(&command->order)) opened_.insert(order->candidate);
  }

  void shard_sends(std::size_t /*shard*/, const roles::TrainerId& committer,
                   const roles::shard::SendModel& sent) override {
    require((!sent.part.key && !sent.part.unmasking) || opened_.contains(sent.part.candidate),
            "{} got the key to a model that no round began from", committer.text());
    if (!needs_encryption_ || sent.key || sent.part.state != roles::ModelPart::State::provisional) return;
    const roles::Aggregate& order = orders_.at(sent.part.candidate);
    const auto is_foreign = [&](const roles::Aggregate::Term& term) {
      return term.upload.sender.realm != committer.realm;
    };
    require(!order.provisional || std::ranges::count_if(order.terms, is_foreign) <= 1,
            "{} could read a provisional model", committer.text());
  }

  bool needs_encryption_;
  std::map<roles::CandidateVersion, roles::Aggregate> orders_;
  std::set<roles::CandidateVersion> opened_;
};

}  // namespace

std::unique_ptr<Checker> check_secrecy(const job::Job& job) { return std::make_unique<Secrecy>(job); }

}  // namespace fedring::simulation
