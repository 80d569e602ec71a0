#include "orchestrator/simulation/processes/streaming_user.hpp"

#include <utility>

namespace fedring::simulation {

using namespace roles::trainer;

void StreamingUser::later(Callback next) { env_.world.after(Duration(10), process_, std::move(next)); }

void StreamingUser::on(const Train& train) {
  rounds_.put(train);
  if (waiting_) later([this] { look_for_round(); });
}

void StreamingUser::on(const ApplyGradient& apply) {
  require(std::exchange(awaits_gradient_, false), "{} was given a gradient that it had not asked for",
          id_.text());
  if (apply.gradient) step(symbol_in(apply.gradient));
  later([this] { sync_until(++step_, [this] { begin_batch(); }); });
}

void StreamingUser::on(const Abandon& /*abandon*/) {
  rounds_.abandon();
  if (awaits_gradient_) on(ApplyGradient{});
}

void StreamingUser::await_round(Callback next) {
  later([this, next = std::move(next)] {
    waiting_ = next;
    look_for_round();
  });
}

void StreamingUser::look_for_round() {
  if (waiting_ && rounds_.waiting()) meet_group([this] { std::exchange(waiting_, nullptr)(); });
}

bool StreamingUser::is_wanted() const {
  if (!runs_ahead_) return rounds_.is_wanted(work_.ticket);
  return !rounds_.waiting() || goes_on_with(rounds_.waiting().value(), work_.base_version);
}

void StreamingUser::catch_up(Callback next) {
  runs_ahead_ = true;
  feed_(Blocked{work_.ticket});
  await_round([this, next = std::move(next)] {
    const bool goes_on = is_wanted();
    runs_ahead_ = false;
    if (!goes_on) {
      local_.give_up();
      return begin_round();
    }
    work_ = rounds_.take();
    next();
  });
}

void StreamingUser::begin_round() {
  work_ = rounds_.take();
  if (work_.saved) {
    const Symbol& saved = symbol_in(work_.saved);
    std::tie(optimizer_, weights_) = std::pair(saved.bits, saved.origin);
    local_.load(saved.words);
  }
  if (syncs_gradients_) optimizer_ = symbol_in(work_.state.bytes).bits;
  if (!local_.suit(work_)) {
    weights_ = work_.base_version.model_hash;
    local_.reset(weights_);
  }
  is_finite_ = true;
  begin_steps();
}

void StreamingUser::begin_steps() {
  const roles::BaseVersion& base = work_.base_version;
  const bool is_whole = runs_ahead_ || base.begins_round();
  report_ = {};
  if (is_whole && (runs_ahead_ || base.closing || begins_with_evaluation(env_.job, base.round)))
    report_.evaluation = evaluation_of(base.model_hash);
  step_ = 0;
  is_sent_ = false;
  fragment_ = is_whole && !base.closing ? 1 : 0;
  fragment_ == 0 ? commit() : begin_batch();
}

void StreamingUser::begin_batch() {
  if (step_ == streaming_.steps || !is_wanted()) return sync_until(streaming_.steps, [this] { commit(); });
  const Duration time = env_.world.between({}, env_.pace() / streaming_.steps) + take_delay();
  env_.world.after(time, process_, [this] { finish_batch(); });
}

void StreamingUser::finish_batch() {
  feed_(Advanced{});
  if (!is_wanted()) return begin_batch();
  const std::uint64_t samples = 1 + data_ % 9;
  const std::uint64_t origin = mix(weights_, optimizer_);
  const Symbol gradient{mix(origin, data_), origin, {{id_, samples}}};
  const bool is_finite = !take_poison();
  report_.training.samples += samples;
  local_.add_samples(samples);
  if (syncs_gradients_) {
    awaits_gradient_ = true;
    return feed_(
        GradientReady{work_.ticket, samples, samples, is_finite, handle_on<update::Gradient>(gradient), {0}});
  }
  is_finite_ = is_finite_ && is_finite;
  step(gradient);
  sync_until(++step_, [this] { begin_batch(); });
}

void StreamingUser::step(const Symbol& gradient) {
  optimizer_ = mix(optimizer_, gradient.bits);
  weights_ = mix(weights_, optimizer_);
}

void StreamingUser::sync_until(std::uint64_t step, const Callback& next) {
  if (fragment_ == 0 ||
      step < (is_sent_ ? streaming_.mixed_after(fragment_) : streaming_.sent_after(fragment_)))
    return next();
  const auto sync = [this, step, next] {
    is_sent_ ? mix_in() : send();
    sync_until(step, next);
  };
  is_sent_ || runs_ahead_ ? catch_up(sync) : sync();
}

void StreamingUser::send() {
  const std::uint64_t samples = local_.take_samples(fragment_);
  const std::uint64_t global = bits_of(work_.model->live);
  Trained trained{
      .ticket = work_.ticket, .report = {.training = {samples}, .finite = is_finite_}, .trains_on = true};
  if (is_finite_)
    trained.update = handle_on<update::Update>({mix(weights_, global), global, {{id_, samples}}});
  has_sent_nan_ = !is_finite_;
  is_sent_ = true;
  runs_ahead_ = !syncs_gradients_;
  hand_in(trained);
}

void StreamingUser::mix_in() {
  const roles::BaseVersion& next = work_.base_version;
  is_sent_ = false;
  fragment_ = next.fragment;
  local_.note_mixed(next.model_hash);
  if (has_sent_nan_ || work_.last_fragment == roles::LastFragment::outlier) {
    is_finite_ = true;
    local_.reset(weights_ = next.model_hash);
  } else if (work_.last_fragment == roles::LastFragment::aggregated) {
    weights_ = mix(weights_, bits_of(work_.model->live));
  }
}

void StreamingUser::commit() {
  const roles::BaseVersion& base = work_.base_version;
  Trained trained{work_.ticket, report_};
  if (base.ends_round()) {
    const roles::StateStamp stamp{base.round, step_, optimizer_, 1, false, mix(weights_, base.model_hash)};
    trained.state = {stamp, handle_on<update::StateParts>(
                                {.bits = optimizer_, .origin = weights_, .words = local_.save()})};
    trained.update = handle_on<update::Update>({0, base.model_hash, {{id_, report_.training.samples}}});
    trained.trains_on = !syncs_gradients_ && base.round.value < env_.job.rounds && !base.closing;
    env_.disks[id_].save(base, trained.state);
  }
  runs_ahead_ = trained.trains_on;
  hand_in(trained);
  runs_ahead_ ? later([this] { begin_steps(); }) : await_round([this] { begin_round(); });
}

}  // namespace fedring::simulation
