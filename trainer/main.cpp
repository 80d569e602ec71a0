#include <cstdlib>
#include <thread>

#include "channels/loop.hpp"
#include "diagnostics/command_line.hpp"
#include "trainer/builtin/programs.hpp"
#include "trainer/setup.hpp"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace fedring::trainer {
namespace {

/// Ends the process on a termination signal, even in the middle of a long batch, after saying goodbye.
class Farewell {
 public:
  explicit Farewell(Run& run) {
    loop_.on_termination([&run](const char* signal) {
      run.leave(std::string("stopped by ") + signal);
      std::_Exit(status_done);
    });
    thread_ = std::jthread([this] { loop_.run(); });
  }
  Farewell(Farewell&&) = delete;
  ~Farewell() { loop_.stop(); }

 private:
  channels::Loop loop_;
  std::jthread thread_;
};

/// The momentum of a dead unit decays into denormal numbers, on which some processors are very slow.
void flush_denormals() {
#ifdef __SSE__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
}

int run(int argc, char** argv) {
  CLI::App app("Trains a job's built-in model, as one of its trainers.", "fedring-trainer");
  JoinOptions options;
  app.add_option("job", options.job, "The job file (default: FEDRING_JOB)");
  app.add_option("--realm", options.realm, "This trainer's realm (default: FEDRING_REALM)")
      ->type_name("NAME");
  app.add_option("--index", options.index, "Its number there, from 0 (default: FEDRING_INDEX)")
      ->type_name("I");
  add_broker_option(app, options.broker);
  app.add_option("--listen", options.listen,
                 "For ring-mates (default: FEDRING_LISTEN, or a free port facing the broker)")
      ->type_name("HOST:PORT");
  if (!parse_command_line(app, argc, argv)) return status_done;

  const Setup setup = resolve(options);
  const builtin::Program program = builtin::make_program(setup.job, setup.id);
  Run run = join(program.model, options);
  run.proximal_mu();  // The built-in models take it from the job.
  const Farewell farewell(run);
  flush_denormals();
  for (Round& round : run.rounds()) program.train(round);
  return status_done;
}

}  // namespace
}  // namespace fedring::trainer

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::trainer::run(argc, argv); });
}
