#include "trainer/runtime/driver.hpp"

#include "channels/collective/doorbell.hpp"
#include "diagnostics/log.hpp"
#include "roles/protocol/subscriptions.hpp"
#include "roles/protocol/wire.hpp"
#include "uplink/heartbeat.hpp"
#include "uplink/kit_credentials.hpp"

namespace fedring::trainer {
namespace {

using namespace roles::trainer;

NcclLost::Extent extent_of(const channels::Nccl::Loss& loss) {
  using enum channels::Nccl::Loss::Kind;
  if (loss.kind == gpu_hangs) return NcclLost::Extent::gpu;
  return loss.kind == call_hangs ? NcclLost::Extent::library : NcclLost::Extent::communicator;
}

/// NCCL can deadlock if two threads use communicators of one GPU, so such a trainer's ring stays on the host.
bool has_own_collectives(const InitialState& initial) {
  return initial.group != nullptr && initial.group->identity().syncs_gradients;
}

roles::Capabilities capabilities_of(const InitialState& initial, const LocalModel& model,
                                    const LocalTables* local_tables, const channels::Backends& backends) {
  return {
      .host = channels::host_identity(),
      .gpu = initial.gpu ? channels::gpu_identity(*initial.gpu) : "",
      .tensors_on_gpu = initial.gpu == model.device,
      .nccl_fault = has_own_collectives(initial) ? "has a process group of its own" : backends.nccl_fault(),
      .site = local_tables != nullptr ? local_tables->identity() : "",
      .columns = initial.columns,
      .group = initial.group != nullptr ? std::optional(initial.group->identity()) : std::nullopt,
      .config = initial.config};
}

}  // namespace

Driver::Driver(channels::Loop& loop, const Setup& setup, const LocalModel& model,
               const LocalTables* local_tables, InitialState initial, Mailbox& mailbox)
    : loop_(loop),
      setup_(setup),
      model_(model),
      mailbox_(mailbox),
      audit_(setup.out, setup.job, setup.id),
      frozen_(loop, mailbox, initial.frozen, initial.frozen_digest),
      ranks_(initial.group == nullptr
                 ? nullptr
                 : std::make_unique<Ranks>(loop, setup, model, *initial.group, frozen_, feed_)),
      memory_(sharded_site() != nullptr
                  ? sharded_site()->memory(model.formats.whole, setup.out)
                  : uplink::ModelMemory::whole(model.formats.whole, model.copies, frozen_)),
      topics_(setup.job.name),
      keeper_(loop, setup.out, setup.job, setup.id,
              {std::move(initial.program), initial.unfinished_save,
               sharded_site() != nullptr ? memory_.deltas : tensor::Pool(0)},
              feed_),
      backends_(loop, setup_.port, has_own_collectives(initial) ? nullptr : initial.gpu,
                [this](const channels::Nccl::Loss& loss) { feed(NcclLost{extent_of(loss), loss.cause}); }),
      credentials_(uplink::credentials_of(setup.job, setup.port.network)),
      releases_(uplink::state_folder(setup.out, setup.id).parent_path() / "rounds.released"),
      machine_(setup.job,
               {setup_.id,
                {static_cast<std::uint64_t>(channels::calendar_time().count())},
                backends_.address().text(),
                initial.tensors,
                capabilities_of(initial, model, local_tables, backends_)},
               sharded_site() != nullptr ? sharded_site()->share_update(0, initial.weights->values)
                                         : initial.weights,
               std::move(initial.optimizer), channels::steady_time(),
               {&primitives_, credentials_.get(), &releases_}),
      mqtt_(loop,
            {.network = setup.port.network,
             .name = setup.job.name + "-" + setup_.id.text(),
             .subscriptions = roles::subscriptions_of_trainer(setup.job, setup.id),
             .will = {{topics_.trainer_heartbeat(setup_.id), roles::encode(machine_.will())}},
             .patience = setup.job.failure_timeout},
            {.up =
                 [this] {
                   requests_.repeat();
                   feed(roles::BrokerUp{});
                 },
             .down = [this] { feed(roles::BrokerDown{}); },
             .message = [this](const auto& message) { hear(notices_.read(message)); }}),
      ticker_(loop),
      uplink_(loop, setup.job, setup.id, setup.port.network, memory_, audit_,
              {feed_, overlaps_downloads(setup.job) ? &mailbox : nullptr}),
      embedding_shard_(loop, uplink_, model.schema, local_tables, feed_) {
  audit_.set_tensors(std::move(initial.tensors));
  if (setup.job.streaming) audit_.set_layout(model.formats.whole.live);
  if (ranks_)
    backends_.port().divert(RankLinks::greeting, std::bind_front(&RankLinks::accept, &ranks_->links()));
  ticker_.every(roles::tick_period, [this] {
    if (mailbox_.has_advanced()) feed(Advanced{});
    feed(roles::Tick{});
  });
}

// The request for the configuration goes out first, so that its reply is here before any view is.
void Driver::hear(const roles::Notice& notice) {
  requests_.hear(notice);
  feed(Noticed{notice});
}

void Driver::feed(const Input& input) {
  for (const Action& action : machine_.handle(input, channels::steady_time())) {
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void Driver::perform(const Announce& announce) {
  uplink::publish_heartbeat(mqtt_, topics_, announce.heartbeat);
}

void Driver::perform(const FormRing& form) {
  channels::Formation formation{.view = form.view.number.value,
                                .rank = form.rank.value,
                                .backend = form.view.backend,
                                .has_gpu_buffers = model_.device->is_gpu(),
                                .may_fall_back = !setup_.ring_settings().backend};
  for (const roles::Member& member : form.view.members) {
    formation.addresses.push_back(job::parse_address(member.address));
    formation.hosts.push_back(member.host);
  }
  formation.id_made = [this, view = form.view.number](const std::string& id) { feed(NcclIdMade{view, id}); };
  ring_.reset();
  ring_.emplace(loop_, model_, Ring::Parts{frozen_, encoder_, embedding_shard_, sharded_site()}, form,
                backends_.form(formation), feed_);
}

void Driver::perform(const LeaveRing& /*leave*/) { ring_.reset(); }

void Driver::perform(const Dial& dial) { uplink_.dial(dial); }

void Driver::perform(const Tell& tell) { uplink_.tell(tell); }

void Driver::perform(const HangUp& /*hang_up*/) { uplink_.hang_up(); }

void Driver::perform(const roles::Log& line) { log::info("{}: {}", setup_.id.text(), line.text); }

void Driver::perform(const Warn& line) { log::warning("{}: {}", setup_.id.text(), line.text); }

void Driver::perform(const roles::Exit& exit) {
  const bool is_error =
      exit.outcome == roles::Exit::Outcome::failed || exit.outcome == roles::Exit::Outcome::bad_input;
  if (!is_error) perform(roles::Log{exit.cause});
  exit_ = {exit.outcome, setup_.id.text() + ": " + exit.cause, exit.is_stuck};
  loop_.stop();
}

}  // namespace fedring::trainer
