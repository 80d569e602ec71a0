#include "aggregator/server.hpp"

#include <fmt/core.h>

#include "aggregator/checkpoints.hpp"
#include "aggregator/fold.hpp"
#include "aggregator/layouts.hpp"
#include "aggregator/monitor.hpp"
#include "aggregator/origin.hpp"
#include "aggregator/uplinks.hpp"
#include "diagnostics/log.hpp"
#include "roles/aggregator_machine.hpp"
#include "roles/wire.hpp"
#include "tensor/hash.hpp"

namespace fedring::aggregator {
namespace {

namespace events = roles::events;
using namespace roles::aggregator;
using roles::Exit;
using tensor::Buffer;

constexpr job::Duration roster_period = std::chrono::milliseconds(100);

class Server {
 public:
  Server(const job::Job& job, const Options& options, const Checkpoints& checkpoints, tensor::Pool& pool,
         Origin origin)
      : job_(job),
        topics_(job.name),
        checkpoints_(checkpoints),
        pool_(pool),
        init_(std::move(origin.init)),
        master_(std::move(origin.master)),
        journal_(options.out / "events.jsonl", origin.finished(), origin.journal),
        uplinks_(loop_,
                 {channels::job_tag(job.name), options.listen, job.failure_timeout + roles::reconnect_time},
                 pool, options.out, [this](const Input& input) { feed(input); }),
        machine_(job, introduce(origin, options), channels::steady_time()),
        mqtt_(loop_,
              {.broker = options.broker,
               .name = job.name + "-aggregator",
               .subscriptions = {topics_.every_presence(), topics_.beacon()},
               .will = {{topics_.beacon(), roles::encode(roles::Notice(machine_.will()))}},
               .patience = job.failure_timeout},
              {.up =
                   [this] {
                     monitor_.connected();
                     feed(roles::BrokerUp{});
                   },
               .down = [this] { feed(roles::BrokerDown{}); },
               .message = [this](const auto& message) { hear(message); }}),
        monitor_(job, origin.finished(), mqtt_, [this] { return machine_.roster(); }) {}

  Server(Server&&) = delete;
  ~Server() { loop_.finish_offloaded(); }

  Exit run() {
    loop_.on_termination(
        [this](const char* signal) { feed(roles::Stop{fmt::format("stopped by {}", signal)}); });
    ticker_.every(roles::tick_period, [this] { feed(roles::Tick{}); });
    refresher_.every(roster_period, [this] { monitor_.refresh(); });
    try {
      loop_.run();
    } catch (const InputError& error) {
      feed(Broke{error.what()});
      throw;
    } catch (const std::exception& error) {
      feed(Broke{error.what()});
      if (!exit_) throw;
    }
    if (exit_.value().outcome == Exit::Outcome::stopped) {
      // A checkpoint that is being written is finished and logged, so the log is not left behind the model.
      loop_.finish_offloaded();
      loop_.post([this] { loop_.stop(); });
      loop_.run();
      monitor_.suspend();
    }
    return exit_.value();
  }

 private:
  Machine::Beginning introduce(Origin& origin, const Options& options) const {
    const job::Address address = options.advertise.value_or(uplinks_.port().address(options.broker));
    log::info("job {}: committers dial {}; output goes to {}", job_.name, address.text(),
              options.out.string());
    return {.incarnation = {static_cast<std::uint64_t>(channels::calendar_time().count())},
            .address = address.text(),
            .model = origin.weights ? roles::Payload(std::exchange(*origin.weights, {})) : roles::Payload(),
            .model_hash = origin.model_hash,
            .tensors = origin.tensors,
            .init = init_ ? std::optional(tensors_of(init_->layout())) : std::nullopt,
            .resumed = origin.progress,
            .evaluated = journal_.evaluated()};
  }

  void hear(const channels::Mqtt::Message& message) {
    if (message.retained) throw Garbled("it was retained, so it is not from a living process");
    if (message.topic == topics_.beacon()) {
      const auto notice = roles::decode<roles::Notice>(message.payload);
      if (const auto* beacon = std::get_if<roles::Beacon>(&notice)) return feed(Sighted{*beacon});
      throw Garbled("expected a beacon");
    }
    const auto presence = roles::decode<roles::Presence>(message.payload);
    if (message.topic != topics_.presence(presence.id)) throw Garbled("it speaks for " + presence.id.text());
    feed(Heard{presence});
  }

  void feed(const Input& input) {
    for (Action& action : machine_.handle(input, channels::steady_time())) {
      std::visit([&](auto& alternative) { perform(alternative); }, action);
    }
  }

  void perform(const Notify& notify) {
    mqtt_.publish(
        {notify.trainer ? topics_.inbox(*notify.trainer) : topics_.beacon(), roles::encode(notify.notice)});
  }

  void perform(const FixTensors& fix) {
    tensors_ = fix.tensors;
    layout_ = layout_of(tensors_);
    uplinks_.set_layout(layout_);
  }

  void perform(const LoadInit& /*load*/) {
    const auto loaded = std::make_shared<InitLoaded>();
    loop_.offload(
        [this, loaded] {
          const tensor::Weights weights = read_init(job_, init_.value(), tensors_, pool_);
          *loaded = {{weights, tensor::hash(weights.live.bytes())}};
        },
        [this, loaded] { feed(*loaded); });
  }

  void perform(const Tell& tell) { uplinks_.tell(tell); }
  void perform(const HangUp& hang_up) { uplinks_.hang_up(hang_up.link); }
  static void perform(const roles::Log& line) { log::warning("{}", line.text); }

  void perform(const Exit& exit) {
    exit_ = exit;
    loop_.stop();
  }

  void perform(const Fold& order) {
    std::vector<WeightedChange> changes;
    changes.reserve(order.terms.size());
    for (const Fold::Term& term : order.terms) {
      changes.push_back({std::any_cast<Staged>(term.change), term.weight});
    }
    const auto model = std::any_cast<tensor::Weights>(order.model);
    const tensor::Weights next{pool_.take(layout_.live.bytes()), model.frozen};
    const auto hash = std::make_shared<std::uint64_t>();
    loop_.offload([this, model, changes, rate = order.learning_rate, next,
                   hash] { *hash = fold(layout_.live, {model.live, master_, next.live}, changes, rate); },
                  [this, next, hash] { feed(Folded{next, *hash}); });
  }

  void perform(Save& save) {
    Manifest manifest{save.progress, job::checkpoint_settings_of(job_), {journal_.bytes()}, tensors_};
    for (events::Event& event : save.events) manifest.journal.lines.push_back(render(event));
    auto saved = [this, news = save.events, lines = manifest.journal.lines, round = save.progress.finished] {
      journal_.append(lines);
      for (std::size_t i = 0; i < news.size(); ++i) monitor_.announce(news[i], lines[i]);
      loop_.offload([this, round] { checkpoints_.prune(round); }, [] {});
      feed(Saved{});
    };
    loop_.offload(
        [this, manifest = std::move(manifest), weights = std::any_cast<tensor::Weights>(save.model)] {
          journal_.sync();
          checkpoints_.save({manifest, weights, master_});
        },
        std::move(saved));
  }

  void perform(Record& record) {
    const std::string line = render(record.event);
    try {
      journal_.append({&line, 1});
    } catch (const RunError&) {
      // The disk may be why the job is failing, and the others must still be told.
      if (!std::holds_alternative<events::Failed>(record.event)) throw;
    }
    monitor_.announce(record.event, line);
  }

  /// Adds what only the driver knows, the traffic and the date.
  std::string render(events::Event& event) {
    const auto add_traffic = [this]<class Kind>(Kind& alternative) {
      if constexpr (std::derived_from<Kind, events::Traffic>)
        static_cast<events::Traffic&>(alternative) = uplinks_.take_traffic();
    };
    std::visit(add_traffic, event);
    return monitor_.render(event);
  }

  const job::Job& job_;
  roles::Topics topics_;
  const Checkpoints& checkpoints_;
  tensor::Pool& pool_;
  std::optional<tensor::SafetensorsFile> init_;
  Buffer master_;  // Only offloaded work touches it, which runs in order.
  job::Tensors tensors_;
  tensor::WeightsLayout layout_;
  std::optional<Exit> exit_;

  channels::Loop loop_;
  channels::Timer ticker_{loop_};
  channels::Timer refresher_{loop_};
  Journal journal_;
  Uplinks uplinks_;
  Machine machine_;
  channels::Mqtt mqtt_;
  Monitor monitor_;
};

}  // namespace

void serve(const job::Job& job, const Options& options) {
  tensor::Pool pool;
  const Checkpoints checkpoints(options.out);
  const Exit exit = Server(job, options, checkpoints, pool, find_origin(job, checkpoints, pool)).run();
  if (exit.outcome == Exit::Outcome::done) {
    log::info("{}; the model is {}", exit.cause, checkpoints.model_path().string());
  } else if (exit.outcome == Exit::Outcome::stopped) {
    log::info("{}; start again with the same --out to resume", exit.cause);
  } else {
    throw RunError(exit.cause);
  }
}

}  // namespace fedring::aggregator
