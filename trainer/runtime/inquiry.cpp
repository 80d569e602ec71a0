#include "trainer/runtime/inquiry.hpp"

#include "diagnostics/log.hpp"
#include "roles/protocol/subscriptions.hpp"
#include "roles/trainer/machine.hpp"
#include "trainer/runtime/requests.hpp"
#include "uplink/heartbeat.hpp"
#include "uplink/notices.hpp"

namespace fedring::trainer {
namespace {

/// Drives a trainer's machine that has no model, and so never asks to be admitted. That machine compares the
/// job files, and knows when the job is over or its aggregator is lost.
class Inquiry {
 public:
  Inquiry(const Setup& setup, channels::Loop& loop, Requests::Handlers handlers)
      : setup_(setup),
        loop_(loop),
        mqtt_(loop,
              {.network = setup.port.network,
               .name = setup.job.name + "-" + setup.id.text(),
               .subscriptions = roles::subscriptions_of_trainer(setup.job, setup.id),
               .patience = setup.job.failure_timeout},
              {.up =
                   [this] {
                     requests_.repeat();
                     feed(roles::BrokerUp{});
                   },
               .down = [this] { feed(roles::BrokerDown{}); },
               .message = [this](const auto& message) { hear(notices_.read(message)); }}),
        requests_(setup, mqtt_, std::move(handlers)) {}
  Inquiry(Inquiry&&) = delete;

  Requests& requests() { return requests_; }

  void run(const channels::Callback& while_waiting) {
    channels::Timer ticker(loop_);
    ticker.every(roles::slow_tick_period(setup_.job.failure_timeout), [&] {
      if (while_waiting) while_waiting();
      feed(roles::Tick{});
    });
    loop_.run();
  }

 private:
  void hear(const roles::Notice& notice) {
    feed(roles::trainer::Noticed{notice});
    requests_.hear(notice);
  }

  void feed(const roles::trainer::Input& input) {
    for (const roles::trainer::Action& action : machine_.handle(input, channels::steady_time())) {
      if (const auto* announce = std::get_if<roles::trainer::Announce>(&action))
        uplink::publish_heartbeat(mqtt_, roles::Topics(setup_.job.name), announce->heartbeat);
      if (const auto* line = std::get_if<roles::Log>(&action))
        log::info("{}: {}", setup_.id.text(), line->text);
      if (const auto* exit = std::get_if<roles::Exit>(&action)) give_up(*exit);
    }
  }

  [[noreturn]] void give_up(const roles::Exit& exit) const {
    const std::string text = setup_.id.text() + ": " + exit.cause;
    if (exit.outcome == roles::Exit::Outcome::bad_input) throw InputError(text);
    if (exit.outcome == roles::Exit::Outcome::failed) throw RunError(text);
    throw JobEnded(text);
  }

  const Setup& setup_;
  channels::Loop& loop_;
  uplink::Notices notices_{setup_.port.network};
  roles::trainer::Machine machine_{
      setup_.job,
      {setup_.id, {static_cast<std::uint64_t>(channels::calendar_time().count())}},
      {},
      {},
      channels::steady_time()};
  channels::Mqtt mqtt_;
  Requests requests_;
};

template <class Reply>
auto keep_in(Reply& kept, channels::Loop& loop) {
  return [&kept, &loop](const Reply& reply) {
    kept = reply;
    loop.stop();
  };
}

}  // namespace

roles::RunConfig ask_for_config(const Setup& setup, const channels::Callback& while_waiting) {
  channels::Loop loop;
  roles::RunConfig config;
  Inquiry(setup, loop, {.config = keep_in(config, loop)}).run(while_waiting);
  return config;
}

roles::SumReply ask_for_sum(const Setup& setup, roles::SumRequest sum,
                            const channels::Callback& while_waiting) {
  channels::Loop loop;
  roles::SumReply reply;
  uplink::Audit audit(setup.out, setup.job, setup.id);
  Inquiry inquiry(setup, loop, {.sum = keep_in(reply, loop)});
  inquiry.requests().begin_sum(std::move(sum), audit);
  inquiry.run(while_waiting);
  return reply;
}

}  // namespace fedring::trainer
