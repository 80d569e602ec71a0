#include "roles/aggregator/requests/secure_sum.hpp"

#include <cmath>

#include "roles/secure/encoding.hpp"

namespace fedring::roles::aggregator {
namespace {

std::set<std::string> party_names(const std::vector<TrainerId>& trainers) {
  std::set<std::string> names;
  for (const TrainerId& trainer : trainers) names.insert(trainer.text());
  return names;
}

}  // namespace

SecureSum::SecureSum(const job::Job& job, Means& means, RunId run, SumRecord shapes, Time now,
                     Actions& actions)
    : job_(job),
      run_(run),
      shapes_(std::move(shapes)),
      actions_(actions),
      collector_(*means.primitives, {job, secure::Terms::Parties::trainers},
                 means.last_attempt = means.last_attempt.next(), party_names(shapes_.trainers)) {
  for (const TrainerId& trainer : shapes_.trainers) hear(trainer, std::nullopt, now);
}

void SecureSum::ask(const TrainerId& trainer) {
  if (auto step = collector_.request_for(trainer.text()))
    actions_.emplace_back(Notify{
        trainer,
        SumReply{.id = shapes_.id, .state = SumReply::State::masking, .step = std::move(step), .run = run_}});
}

void SecureSum::hear(const TrainerId& trainer, const std::optional<secure::Reply>& reply, Time now) {
  if (!std::ranges::binary_search(shapes_.trainers, trainer)) return;
  heard_at_[trainer] = now;
  departed_.erase(trainer);
  if (!reply) return ask(trainer);
  const bool has_new_step = collector_.hear(trainer.text(), *reply) || collector_.has_all_words();
  if (collector_.has_all_words()) collector_.begin_unmasking();
  for (const TrainerId& each : has_new_step ? shapes_.trainers : std::vector<TrainerId>{}) ask(each);
  if (!collector_.sum()) return;

  SumRecord sum = shapes_;
  if (!secure::read_words(collector_.sum().value().words, sum.totals))
    return collector_.fail("the masked numbers do not fit their shapes");
  for (auto& [name, total] : sum.totals)
    total.is_integer = total.is_integer && std::ranges::all_of(total.values, [](double each) {
                         return std::abs(each) < largest_exact_integer;
                       });
  result_ = std::move(sum);
}

std::vector<TrainerId> SecureSum::silent(Time now) const {
  std::vector<TrainerId> ids;
  for (const auto& [trainer, time] : heard_at_) {
    const bool is_gone = departed_.contains(trainer) || now - time > job_.failure_timeout + reconnect_time;
    if (is_gone && collector_.request_for(trainer.text())) ids.push_back(trainer);
  }
  return ids;
}

}  // namespace fedring::roles::aggregator
