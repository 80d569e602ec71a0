#include "trainer/driver.hpp"

#include "diagnostics/log.hpp"
#include "roles/wire.hpp"

namespace fedring::trainer {

using namespace roles::trainer;
using tensor::Buffer;

Driver::Driver(channels::Loop& loop, const Setup& setup, Belongings belongings, tensor::Pool& pool,
               Mailbox& mailbox)
    : loop_(loop),
      id_(setup.id),
      topics_(setup.job.name),
      pool_(pool),
      mailbox_(mailbox),
      model_bytes_(belongings.first_model.size()),
      port_options_{channels::job_tag(setup.job.name),
                    setup.listen ? *setup.listen : job::Address{channels::host_facing(setup.broker)},
                    setup.job.failure_timeout + roles::reconnect_time},
      port_(loop, port_options_),
      machine_(setup.job,
               {id_,
                {static_cast<std::uint64_t>(channels::calendar_time().count())},
                port_.address(setup.broker).text(),
                std::move(belongings.tensors)},
               std::move(belongings.first_model), std::move(belongings.state), channels::steady_time()),
      mqtt_(loop,
            {.broker = setup.broker,
             .name = setup.job.name + "-" + id_.text(),
             .subscriptions = {topics_.inbox(id_), topics_.beacon()},
             .will = {{topics_.presence(id_), roles::encode(machine_.will())}},
             .patience = setup.job.failure_timeout},
            {.up = [this] { feed(roles::BrokerUp{}); },
             .down = [this] { feed(roles::BrokerDown{}); },
             .message = [this](const auto& message) { hear(message); }}),
      ticker_(loop),
      uplink_(pool, model_bytes_, [this](const Input& input) { feed(input); }) {
  ticker_.every(roles::tick_period, [this] {
    if (mailbox_.has_advanced()) feed(Advanced{});
    feed(roles::Tick{});
  });
}

void Driver::feed(const Input& input) {
  for (const Action& action : machine_.handle(input, channels::steady_time())) {
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void Driver::hear(const channels::Mqtt::Message& message) {
  if (message.retained) throw Garbled("it was retained, so it is not from a living process");
  feed(Noticed{roles::decode<roles::Notice>(message.payload)});
}

void Driver::perform(const Announce& announce) {
  mqtt_.publish({topics_.presence(id_), roles::encode(announce.presence)});
}

void Driver::perform(const FormRing& form) {
  std::vector<job::Address> members;
  members.reserve(form.view.members.size());
  for (const roles::Member& member : form.view.members) members.push_back(job::parse_address(member.address));
  seat_ = form;
  ring_.reset();
  ring_ = port_.form(form.view.number.value, members, form.rank.value);
}

void Driver::perform(const LeaveRing& /*leave*/) { ring_.reset(); }

void Driver::perform(const CallRoll& call) {
  ring_->exchange(roles::encode(call.position))
      .then(
          [this, view = seat_.view.number](const channels::Outcome& outcome) { roll_called(view, outcome); });
}

void Driver::roll_called(roles::ViewNumber view, const channels::Outcome& outcome) {
  if (outcome.failure) return feed(RingBroke{view, {outcome.failure->peer}, outcome.failure->cause});
  RollCalled called{view};
  try {
    for (const std::string& record : outcome.records)
      called.positions.push_back(roles::decode<roles::Position>(record));
  } catch (const Garbled& error) {
    return feed(RingBroke{view, {called.positions.size()}, error.what()});
  }
  feed(called);
}

void Driver::perform(const Broadcast& broadcast) {
  const Buffer buffer = broadcast.source == seat_.rank ? std::any_cast<Buffer>(broadcast.payload)
                                                       : pool_.take(broadcast.bytes.value_or(model_bytes_));
  finish_with(ring_->broadcast(buffer, broadcast.source.value, {}), buffer);
}

void Driver::perform(const Allreduce& allreduce) {
  const Buffer input = allreduce.payload.has_value() ? std::any_cast<Buffer>(allreduce.payload) : Buffer{};
  if (seat_.view.members.size() == 1 && allreduce.weight == 1) {
    return loop_.post([this, done = Transferred{seat_.view.number, input}] { feed(done); });  // Saves a copy.
  }
  const Buffer output = pool_.take(model_bytes_);
  finish_with(ring_->allreduce({input, output, static_cast<float>(allreduce.weight)}), output);
}

void Driver::finish_with(const channels::Handle& handle, const Buffer& output) {
  handle.then([this, view = seat_.view.number, output](const channels::Outcome& outcome) {
    if (outcome.failure) return feed(RingBroke{view, {outcome.failure->peer}, outcome.failure->cause});
    feed(Transferred{view, output});
  });
}

void Driver::perform(const Dial& dial) {
  channels::Link link(channels::dial(loop_, job::parse_address(dial.address), port_options_.patience),
                      {port_options_.job, dial.view.value});
  uplink_.connect(std::move(link));
}

void Driver::perform(const Tell& tell) { uplink_.tell(tell); }

void Driver::perform(const HangUp& /*hang_up*/) { uplink_.hang_up(); }

void Driver::perform(const roles::Log& line) { log::info("{}: {}", id_.text(), line.text); }

void Driver::perform(const roles::Exit& exit) {
  const bool is_error =
      exit.outcome == roles::Exit::Outcome::failed || exit.outcome == roles::Exit::Outcome::bad_input;
  if (!is_error) perform(roles::Log{exit.cause});
  exit_ = {exit.outcome, id_.text() + ": " + exit.cause};
  loop_.stop();
}

}  // namespace fedring::trainer
