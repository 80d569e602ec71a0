#include "orchestrator/simulation/processes/trainer_process.hpp"

#include "orchestrator/simulation/processes/simulated_user.hpp"
#include "orchestrator/simulation/processes/streaming_user.hpp"
#include "orchestrator/simulation/transcript.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::trainer;

roles::Member new_member(Environment& env, const roles::TrainerId& id) {
  const roles::Incarnation incarnation = env.new_incarnation();
  return {id, incarnation, std::to_string(incarnation.value)};
}

std::unique_ptr<User> make_user(Environment& env, const User::Trainer& trainer) {
  if (env.job.streaming) return std::make_unique<StreamingUser>(env, trainer);
  return std::make_unique<SimulatedUser>(env, trainer);
}

roles::Capabilities capabilities_of(const roles::TrainerId& id, const SimulatedGroup* group) {
  roles::Capabilities capabilities{.host = "host", .gpu = id.text(), .tensors_on_gpu = true};
  if (group == nullptr) return capabilities;
  capabilities.group = group->identity();
  if (group->identity().syncs_gradients) capabilities.nccl_fault = "has a process group of its own";
  return capabilities;
}

/// A real member gets only the fragment, and takes all other slices from its base.
void require_same_outside(const SlicedModel& sliced, const Broadcast<roles::ModelId>& broadcast,
                          const update::Model& model) {
  for (const update::Slice& slice : sliced.slicings(1).front().live()) {
    require(slice.fragment == broadcast.fragment ||
                word_at(model.live, slice.offset) == word_at(broadcast.base->live, slice.offset),
            "a ring shared one fragment, and its members lacked another");
  }
}

}  // namespace

TrainerProcess::TrainerProcess(Environment& env, const roles::TrainerId& id, SimulatedGroup* group)
    : env_(env),
      process_(std::make_shared<Process>(Process{id.text()})),
      self_(new_member(env, id)),
      group_(group),
      user_(make_user(env, {process_, id, [this](const Input& input) { feed(input); }, group})),
      machine_(env.job, {id, self_.incarnation, self_.address, env.tensors, capabilities_of(id, group)},
               handle_on<update::Update>({1}), user_->state(), env.world.now(),
               {&env.primitives, &env.credentials, &env.releases[id]}) {
  env.world.note(process_->name, "starts");
  env.trainers[self_.address] = this;
  if (is_rank()) group->add_rank(process_, [this](const Input& input) { feed(input); });
  const auto hear = [this](const Publication& publication) {
    feed(Noticed{std::get<roles::Notice>(publication.message)});
  };
  client_.emplace(
      env.broker, process_, roles::subscriptions_of_trainer(env.job, id),
      Publication{topic_, machine_.will()},
      Broker::Client::Handlers{
          [this](bool up) { feed(up ? Input(roles::BrokerUp{}) : Input(roles::BrokerDown{})); }, hear});
  tick();
}

void TrainerProcess::tick() {
  env_.world.after(env_.tick(), process_, [this] {
    tick();
    feed(roles::Tick{});
  });
}

void TrainerProcess::feed(const Input& input) {
  if (const auto* done = std::get_if<Transferred>(&input);
      done != nullptr && ring_ && done->view == ring_->view()) {
    if (const auto* mean = std::get_if<roles::GradientId>(&done->outcome))
      rows_.keep_gradient(symbol_in(*mean));
    if (const auto* model = std::get_if<roles::ModelId>(&done->outcome);
        model != nullptr && model_broadcast_.base)
      require_same_outside(env_.model, model_broadcast_, **model);
  }
  for (const Action& action : machine_.handle(input, env_.world.now())) {
    if (!std::holds_alternative<Announce>(action)) ++env_.actions;
    transcribe(env_.world, process_->name, action);
    env_.check(&Checker::trainer_does, self_, action);
    std::visit([this](const auto& alternative) { perform(alternative); }, action);
  }
}

void TrainerProcess::die() {
  process_->alive = false;
  process_->backlog.clear();
  env_.trainers.erase(self_.address);
  client_.reset();
  ring_.reset();
  accepted_.clear();
  uplink_.hang_up();
  if (is_rank()) group_->lose(id());
}

std::weak_ptr<SimulatedRing::Inbound> TrainerProcess::accept(roles::ViewNumber view, Socket socket) {
  const auto inbound = std::make_shared<SimulatedRing::Inbound>(SimulatedRing::Inbound{std::move(socket)});
  inbound->socket.on_close([this, &closed = inbound->closed] {
    closed = true;
    wake_ring();
  });
  accepted_[view] = {inbound};
  return inbound;
}

void TrainerProcess::receive_hello(roles::ViewNumber view) {
  accepted_.at(view).has_hello = true;
  connect_ring();
}

void TrainerProcess::wake_ring() {
  if (ring_) ring_->proceed();
}

void TrainerProcess::connect_ring() {
  const auto found = ring_ ? accepted_.find(ring_->view()) : accepted_.end();
  if (found != accepted_.end() && found->second.has_hello)
    ring_.value().connect(accepted_.extract(found).mapped().inbound);
}

void TrainerProcess::perform(const FormRing& form) {
  accepted_.erase(accepted_.begin(), accepted_.lower_bound(form.view.number));
  ring_.emplace(env_, process_, form, [this](const Input& input) { feed(input); });
  connect_ring();
}

void TrainerProcess::perform(const LeaveRing& /*leave*/) {
  ring_.reset();
  rows_.lose_track();
}

void TrainerProcess::perform(const Restore& restore) {
  env_.world.after(env_.transfer_time(), process_,
                   [this, restored = env_.disks[id()].read(restore)] { feed(restored); });
}

void TrainerProcess::perform(const ReduceUpdates& reduce) {
  ring_.value().begin(
      Term{reduce.update ? std::optional(symbol_in(reduce.update)) : std::nullopt, reduce.weight});
}

void TrainerProcess::perform(const ReduceBuckets& reduce) {
  ring_.value().begin(Term{reduce.gradient ? std::optional(symbol_in(reduce.gradient)) : std::nullopt,
                           reduce.weight, reduce.buckets, reduce.sum});
}

void TrainerProcess::perform(const Encode& encode) {
  const Encoded encoded = env_.job.privacy.is_on()
                              ? Encoded{encode.update, {}, {.hash = symbol_in(encode.update).bits}}
                              : env_.disks[id()].encode(encode);
  env_.world.after(env_.transfer_time(), process_, [this, encoded] { feed(encoded); });
}

void TrainerProcess::perform(const roles::Exit& exit) {
  env_.world.note(process_->name, "exits: {}", exit.cause);
  exit_ = exit;
  client_.value().withdraw_will();
  die();
}

}  // namespace fedring::simulation
