#include "trainer/runtime/driver.hpp"

#include "channels/collective/doorbell.hpp"
#include "diagnostics/log.hpp"
#include "job/tier.hpp"
#include "roles/protocol/wire.hpp"
#include "uplink/heartbeat.hpp"

namespace fedring::trainer {

using namespace roles::trainer;

Driver::Driver(channels::Loop& loop, const Setup& setup, Belongings belongings, Mailbox& mailbox)
    : audit_(setup.out, setup.job, setup.id),
      shop_{{loop, setup.port, setup.job, setup.id, belongings.formats.weights, belongings.device,
             [this](const Input& input) { feed(input); }, belongings.first_model.frozen,
             setup.job.steps && setup.job.steps->schedule == job::Steps::Schedule::priority ? &mailbox
                                                                                            : nullptr},
            mailbox,
            belongings.formats},
      topics_(setup.job.name),
      keeper_(loop, setup.out, setup.job, setup.id, std::move(belongings.first_state), shop_.feed),
      backends_(loop, shop_.port, belongings.gpu,
                [this](const channels::Nccl::Loss& loss) { lose_nccl(loss); }),
      machine_(setup.job,
               {shop_.id,
                {static_cast<std::uint64_t>(channels::calendar_time().count())},
                backends_.address().text(),
                belongings.tensors,
                {channels::host_identity(), belongings.gpu ? channels::gpu_identity(*belongings.gpu) : "",
                 belongings.gpu == belongings.device, backends_.nccl_fault(),
                 belongings.local_tables != nullptr ? belongings.local_tables->identity() : "",
                 belongings.columns}},
               std::move(belongings.first_model), std::move(belongings.state), channels::steady_time()),
      mqtt_(loop,
            {.network = setup.port.network,
             .name = setup.job.name + "-" + shop_.id.text(),
             .subscriptions = topics_.notices(shop_.id, job::Tier::above(setup.job, shop_.id).realm()),
             .will = {{topics_.trainer_heartbeat(shop_.id), roles::encode(machine_.will())}},
             .patience = setup.job.failure_timeout},
            {.up = [this] { feed(roles::BrokerUp{}); },
             .down = [this] { feed(roles::BrokerDown{}); },
             .message = [this](const auto& message) { feed(Noticed{notices_.read(message)}); }}),
      ticker_(loop),
      uplink_(shop_, audit_),
      embedding_shard_(shop_, uplink_, belongings.schema, belongings.local_tables) {
  audit_.set_tensors(std::move(belongings.tensors));
  ticker_.every(roles::tick_period, [this] {
    if (shop_.mailbox.has_advanced()) feed(Advanced{});
    feed(roles::Tick{});
  });
}

void Driver::feed(const Input& input) {
  for (const Action& action : machine_.handle(input, channels::steady_time())) {
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

// A ring whose job names its back end has none to fall back to, and tries NCCL again for as long as it can.
void Driver::lose_nccl(const channels::Nccl::Loss& loss) {
  using enum channels::Nccl::Loss::Kind;
  const bool may_fall_back = !shop_.job.role_in(shop_.id.realm)->ring_settings.backend;
  if (may_fall_back && loss.kind != gpu_hangs) return feed(NcclLost{loss.cause});
  if (loss.kind == never_connects || loss.kind == abort_hangs)
    return log::warning("{}: {}; the ring tries a new communicator", shop_.id.text(), loss.cause);
  hung_ = true;
  feed(roles::Stop{loss.cause});
}

void Driver::perform(const Announce& announce) {
  uplink::publish_heartbeat(mqtt_, topics_, announce.heartbeat);
}

void Driver::perform(const FormRing& form) {
  channels::Formation formation{
      .view = form.view.number.value, .rank = form.rank.value, .backend = form.view.backend};
  for (const roles::Member& member : form.view.members) {
    formation.addresses.push_back(job::parse_address(member.address));
    formation.hosts.push_back(member.host);
  }
  formation.id_made = [this, view = form.view.number](const std::string& id) { feed(NcclIdMade{view, id}); };
  ring_.reset();
  ring_.emplace(shop_, embedding_shard_, form, backends_.form(formation));
}

void Driver::perform(const LeaveRing& /*leave*/) { ring_.reset(); }

void Driver::perform(const Restore& restore) {
  checkpoints_ = restore.checkpoints;
  keeper_.perform(restore);
}

void Driver::perform(const Retain& retain) {
  checkpoints_ = retain.checkpoints;
  keeper_.perform(retain);
}

void Driver::perform(const Dial& dial) { uplink_.dial(dial); }

void Driver::perform(const Tell& tell) { uplink_.tell(tell); }

void Driver::perform(const HangUp& /*hang_up*/) { uplink_.hang_up(); }

void Driver::perform(const roles::Log& line) { log::info("{}: {}", shop_.id.text(), line.text); }

void Driver::perform(const roles::Exit& exit) {
  const bool is_error =
      exit.outcome == roles::Exit::Outcome::failed || exit.outcome == roles::Exit::Outcome::bad_input;
  if (!is_error) perform(roles::Log{exit.cause});
  exit_ = {exit.outcome, shop_.id.text() + ": " + exit.cause};
  shop_.loop.stop();
}

}  // namespace fedring::trainer
