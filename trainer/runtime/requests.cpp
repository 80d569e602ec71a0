#include "trainer/runtime/requests.hpp"

#include <fmt/core.h>

#include "roles/protocol/wire.hpp"
#include "roles/secure/encoding.hpp"
#include "uplink/kit_credentials.hpp"

namespace fedring::trainer {

channels::Mqtt::Message Requests::message_of(const roles::Request& request) const {
  return {roles::Topics(setup_.job.name).requests(setup_.id), roles::encode(request)};
}

void Requests::begin_sum(roles::SumRequest sum, uplink::Audit& audit) {
  sum_ = PendingSum{std::move(sum), &audit};
  repeat();
}

void Requests::repeat() {
  if (handlers_.config && config_from_ != root_) mqtt_.publish(message_of(roles::ConfigRequest{}));
  if (sum_) mqtt_.publish(message_of(roles::SumRequest{sum_->request.id}));
}

void Requests::hear(const roles::Notice& notice) {
  if (const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice)) {
    if (!heartbeat->realm.empty() || heartbeat->state != roles::AggregatorHeartbeat::State::serving) return;
    root_ = heartbeat->incarnation;
    repeat();
  } else if (const auto* config = std::get_if<roles::RunConfig>(&notice)) {
    config_from_ = root_ = config->aggregator;
    if (handlers_.config) handlers_.config(*config);
  } else if (const auto* reply = std::get_if<roles::SumReply>(&notice)) {
    if (!sum_ || reply->id != sum_->request.id) return;
    if (reply->state == roles::SumReply::State::wanted) return send_arrays(*sum_);
    if (reply->step) return answer(*sum_, *reply->step, reply->run);
    sum_.reset();
    handlers_.sum(*reply);
  }
}

// Large arrays may still be on their way when the aggregator asks for them again.
void Requests::send_arrays(PendingSum& sum) {
  const channels::Duration now = channels::steady_time();
  const bool is_same_root = !sum.sent_to || sum.sent_to == root_;
  if (sum.sent_at && is_same_root && now - *sum.sent_at < setup_.job.failure_timeout) return;
  sum.sent_at = now;
  sum.sent_to = root_;
  roles::SumRequest request = sum.request;
  if (setup_.job.privacy.threshold) {
    for (auto& [name, array] : request.arrays.value()) std::ranges::fill(array.values, 0);
  }
  sum.audit->note_sum(sum.request.id.round, sum.request.arrays.value());
  send(request);
}

void Requests::answer(PendingSum& sum, const roles::secure::Request& step, roles::RunId run) {
  namespace secure = roles::secure;
  const roles::SumId& id = sum.request.id;
  if (!setup_.job.privacy.threshold) return;
  if (!credentials_) credentials_ = uplink::credentials_of(setup_.job, setup_.port.network);
  if (!sum.party || (sum.run != run && !sum.has_released)) {
    const roles::Arrays& arrays = sum.request.arrays.value();
    sum.run = run;
    sum.party = std::make_shared<secure::Party>(
        secure::Means{&primitives_, credentials_.get(), &releases_},
        secure::Terms(setup_.job, secure::Terms::Parties::trainers),
        secure::Party::Contribution{
            fmt::format("job {}, run {}, round {}, model {}, sum {}", setup_.job.name, run.value,
                        id.round.value, id.model_hash, id.number),
            {.name = setup_.id.text(),
             .realm = setup_.id.realm,
             .content = {std::to_string(hash_of(arrays))}},
            [words = secure::words_of(arrays)](const secure::Announcements&) { return words; }});
  }
  const secure::Reply reply = sum.party->answer(step);
  sum.has_released = sum.has_released || (reply.step == secure::Step::unmask && !reply.shares.empty());
  send({.id = id, .masked = reply});
}

void Requests::send(const roles::SumRequest& request) {
  const channels::Mqtt::Message message = message_of(request);
  if (const auto excess = mqtt_.excess_of(message))
    throw InputError("a sum is too large, so split it into several: " + *excess);
  mqtt_.publish(message);
}

}  // namespace fedring::trainer
