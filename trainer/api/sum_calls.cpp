#include "trainer/api/sum_calls.hpp"

#include "diagnostics/wording.hpp"
#include "roles/secure/encoding.hpp"
#include "trainer/runtime/inquiry.hpp"

namespace fedring::trainer {
namespace {

roles::Arrays arrays_of(const Summands& summands, const job::Job& job) {
  roles::Arrays arrays;
  for (const auto& [name, summand] : summands)
    arrays[name] = {summand.shape, summand.values, summand.is_integer};
  std::optional<std::string> fault = fault_in(arrays);
  if (!fault && job.privacy.threshold) fault = roles::secure::fault_in_masked(arrays);
  if (fault) throw InputError("the sum cannot be made: " + *fault);
  return arrays;
}

}  // namespace

Totals SumCalls::sum_before_loop(const Summands& own) {
  const roles::Arrays arrays = arrays_of(own, setup_.job);
  const auto while_waiting = [this, pause = round_.pause()] {
    pause();
    if (round_.session().mailbox().has_ended(roles::Exit::Outcome::stopped))
      throw JobEnded(setup_.id.text() + " has left the job");
  };
  return totals_in(ask_for_sum(setup_, {{.number = calls_++}, arrays}, while_waiting), arrays);
}

// A trainer that waits for the others has not stalled.
Totals SumCalls::sum_in_round(const Summands& own) {
  const roles::Arrays arrays = arrays_of(own, setup_.job);
  const roles::SumReply missed{.state = roles::SumReply::State::missed};
  if (!round_.is_handed_over()) return totals_in(missed, arrays);
  const roles::BaseVersion& base_version = round_.work().base_version;
  Mailbox& mailbox = round_.session().mailbox();
  round_.session().begin_sum({{base_version.round, base_version.model_hash, calls_++}, arrays});
  const std::optional<roles::SumReply> reply = mailbox.await_sum([&mailbox, pause = round_.pause()] {
    mailbox.note_batch();
    pause();
  });
  return totals_in(reply.value_or(missed), arrays);
}

Totals SumCalls::totals_in(const roles::SumReply& reply, const roles::Arrays& own) {
  using State = roles::SumReply::State;
  if (reply.state == State::refused) throw InputError(setup_.id.text() + ": " + printable(reply.cause));
  const bool is_made = reply.state == State::done;
  if (const auto unlike =
          is_made ? difference(own, setup_.id.text(), reply.totals, "the job's sum") : std::nullopt)
    throw InputError("this sum has been made already, and does not fit: " + *unlike);
  if (!is_made) round_.report().warn("a round ended before its sum was made, so it got only its own numbers");
  if (reply.own_hash && *reply.own_hash != hash_of(own)) {
    round_.report().warn(
        "its numbers are not those that it added to the job's sum, which stands; for a new sum, start the "
        "job "
        "afresh");
  }
  Totals totals;
  for (const auto& [name, total] : is_made ? reply.totals : own)
    totals.sums[name] = {total.shape, total.values, total.is_integer};
  for (const job::TrainerId& id : is_made ? reply.trainers : std::vector{setup_.id})
    totals.trainers.push_back(id.text());
  return totals;
}

}  // namespace fedring::trainer
