#include "orchestrator/simulation/processes/simulated_user.hpp"

#include <utility>

namespace fedring::simulation {

using namespace roles::trainer;

constexpr std::uint64_t most_batches = 3;
constexpr std::uint64_t buckets = 3;

void SimulatedUser::on(const Train& train) {
  rounds_.put(train);
  if (!work_) env_.world.after({}, process_, [this] { begin_next(); });
}

void SimulatedUser::on(const ApplyGradient& apply) {
  require(std::exchange(awaits_gradient_, false), "{} was given a gradient that it had not asked for",
          id_.text());
  if (apply.gradient) {
    require(symbol_in(apply.gradient).buckets == buckets, "{} stepped on a part of a gradient", id_.text());
    step(symbol_in(apply.gradient));
    ++steps_;
  }
  next_batch();
}

void SimulatedUser::on(const GiveRows& /*give*/) {
  require(static_cast<bool>(after_lookup_), "{} was given rows that it had not asked for", id_.text());
  env_.world.after({}, process_, std::exchange(after_lookup_, nullptr));
}

void SimulatedUser::look_up(Callback next) {
  if (!env_.has_table || !is_wanted()) return next();
  after_lookup_ = std::move(next);
  env_.world.after({}, process_, [this, ticket = work_.value().ticket] {
    feed_(RowsWanted{ticket, std::make_shared<table::Bundle>()});
  });
}

void SimulatedUser::on(const Abandon& /*abandon*/) {
  rounds_.abandon();
  if (after_lookup_) on(GiveRows{});
  if (std::exchange(awaits_gradient_, false)) next_batch();
}

std::uint64_t SimulatedUser::bits_of_tensor(const tensor::Buffer& model, std::size_t entry) const {
  const auto& [spec, offset, bytes] = env_.model.layout().live.entries()[entry];
  return bits_of(model.slice(offset, bytes));
}

void SimulatedUser::begin_model(roles::Round round, const tensor::Buffer& live, std::size_t /*tensors*/) {
  arriving_round_ = round;
  arriving_ = live;
  arrived_ = {};
}

void SimulatedUser::note_arrival(std::size_t entry) {
  arrived_.at(entry) = bits_of_tensor(arriving_, entry);
  fetch_early();
}

// A forward pass takes each tensor once, so it may mix those of several versions.
void SimulatedUser::fetch_early() {
  for (std::size_t entry = 0; arriving_round_ == ahead_ && entry < used_.size(); ++entry) {
    if (!used_.at(entry)) used_.at(entry) = arrived_.at(entry);
  }
}

void SimulatedUser::begin_next() {
  if (!work_ && rounds_.waiting()) meet_group([this] { begin_round(); });
}

void SimulatedUser::begin_round() {
  const Train& work = work_.emplace(rounds_.take());
  weights_ = {bits_of(work.model->live), bits_of(work.model->live)};
  steps_ = 0;
  if (work.saved) optimizer_ = symbol_in(work.saved).bits;
  if (syncs_gradients_) optimizer_ = symbol_in(work.state.bytes).bits;
  report_ = {};
  if (work.base_version.closing || begins_with_evaluation(env_.job, work.base_version.round))
    report_.evaluation = evaluation_of(weights_.bits);
  const TensorBits used = std::exchange(used_, {});
  const bool ran_ahead = std::exchange(ahead_, {}) == work.base_version.round;
  for (std::size_t entry = 0; ran_ahead && entry < used.size(); ++entry)
    report_.withdrawn |= used.at(entry) && used.at(entry) != bits_of_tensor(work.model->live, entry);
  if (env_.job.steps && !work.base_version.closing && !report_.withdrawn)
    return look_up([this] { push_gradient(); });
  batches_left_ = report_.withdrawn || work.base_version.closing ? 0 : 1 + data_ % most_batches;
  next_batch();
}

// The lookup after the last batch stands for an evaluation.
void SimulatedUser::next_batch() {
  look_up([this] { begin_batch(); });
}

void SimulatedUser::begin_batch() {
  if (batches_left_ == 0 || !is_wanted())
    return env_.world.after(Duration(10), process_, [this] { commit(); });
  --batches_left_;
  const Duration time = env_.world.between({}, env_.pace() / 2 / most_batches) + take_delay();
  if (syncs_gradients_)
    return env_.world.after(time / 2, process_, [this, time] { begin_backward(time / 2); });
  env_.world.after(time, process_, [this] { finish_batch(); });
}

// Members fill their buckets in different orders, and now and then one withdraws a gradient that it has
// begun.
void SimulatedUser::begin_backward(Duration time_left) {
  const auto pick = [this](std::int64_t choices) {
    return env_.world.between({}, Duration(choices - 1)).count();
  };
  feed_(gradient({static_cast<std::uint64_t>(pick(2))}));
  env_.world.after(time_left / 2, process_, [this, pick, time_left] {
    pick(4) == 0 ? feed_(GradientWithdrawn{work_.value().ticket}) : feed_(gradient({0, 1}));
    env_.world.after(time_left / 2, process_, [this] { finish_batch(); });
  });
}

GradientReady SimulatedUser::gradient(roles::Buckets filled) const {
  const std::uint64_t samples = 1 + data_ / most_batches % 9;
  const std::uint64_t origin = mix(weights_.bits, optimizer_);
  const bool complete = filled.size() == buckets;
  return {.ticket = work_.value().ticket,
          .weight = samples,
          .samples = samples,
          .gradient =
              handle_on<update::Gradient>({mix(mix(origin, data_), batches_left_), origin, {{id_, samples}}}),
          .filled = std::move(filled),
          .complete = complete};
}

void SimulatedUser::finish_batch() {
  feed_(Advanced{});
  if (!is_wanted()) return next_batch();
  GradientReady whole = gradient({0, 1, 2});
  whole.finite = !take_poison();
  report_.training.samples += whole.samples;
  if (syncs_gradients_) {
    awaits_gradient_ = true;
    return feed_(whole);
  }
  report_.finite = report_.finite && whole.finite;
  step(symbol_in(whole.gradient));
  next_batch();
}

// A committer begins its commit as backward begins, and has sent the whole gradient a while before its round
// ends.
void SimulatedUser::push_gradient() {
  World& world = env_.world;
  const Duration forward = world.between({}, env_.pace() / 12) + take_delay();
  const Duration backward = forward + world.between({}, env_.pace() / 6);
  const std::uint64_t samples = 1 + data_ % 9;
  weights_ = {mix(mix(weights_.bits, data_), work_.value().base_version.round.value),
              weights_.bits,
              {{id_, samples}}};
  weights_.finite = !take_poison();
  report_.training = {samples};
  report_.finite = weights_.finite;
  const auto pending = handle_on(weights_, update::Update{.filling = std::make_shared<update::Filling>()});
  if (work_.value().alone)
    world.after(forward, process_, [=, this] { feed_(CommitBegun{work_.value().ticket, samples, pending}); });
  for (const tensor::Layout::Entry& entry : env_.model.layout().live.entries()) {
    world.after(world.between(forward + Duration(1), backward + Duration(1)), process_,
                [pending, &entry] { pending->filling->fill(entry.offset, entry.bytes); });
  }
  world.after(backward + world.between(Duration(2), env_.pace() / 6), process_, [this] { commit(); });
}

void SimulatedUser::step(const Symbol& gradient) {
  optimizer_ = mix(optimizer_, gradient.bits);
  weights_.bits = mix(weights_.bits, optimizer_);
  for (const auto& [trainer, samples] : gradient.samples) weights_.samples[trainer] += samples;
}

void SimulatedUser::commit() {
  const Train work = std::exchange(work_, std::nullopt).value();
  const ProgramNeeds program{.has_tables = env_.has_table, .evaluates = evaluates() || data_ % 2 == 0};
  if (may_run_ahead(env_.job, work, program) && rounds_.is_wanted(work.ticket))
    ahead_ = work.base_version.round.next();
  fetch_early();
  const OptimizerState reached{{work.base_version.round, steps_, optimizer_, 1},
                               handle_on<update::StateParts>({optimizer_})};
  env_.disks[id_].save(work.base_version, reached);
  hand_in({work.ticket, report_, report_.counts() ? handle_on<update::Update>(weights_) : nullptr, reached});
  begin_next();
}

}  // namespace fedring::simulation
