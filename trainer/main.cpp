#include <cstdlib>
#include <thread>

#include "channels/mqtt/paho.hpp"
#include "channels/runtime/loop.hpp"
#include "job/access_options.hpp"
#include "trainer/builtin/blas_kernels.hpp"
#include "trainer/builtin/data_record.hpp"
#include "trainer/builtin/programs.hpp"
#include "trainer/runtime/setup.hpp"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace fedring::trainer {
namespace {

/// On a termination signal, leaves the job and ends the process, even in the middle of a long batch.
class TerminationHandler {
 public:
  explicit TerminationHandler(Run& run) {
    loop_.on_termination([&run](const char* signal) {
      run.leave(std::string("stopped by ") + signal);
      std::_Exit(status_done);
    });
    thread_ = std::jthread([this] { loop_.run(); });
  }
  TerminationHandler(TerminationHandler&&) = delete;
  ~TerminationHandler() { loop_.stop(); }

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
  builtin::choose_fast_blas_kernels(argv);
  CLI::App app("Trains a job's built-in model, as one of its trainers.", "fedring-trainer");
  JoinOptions options;
  app.add_option("job", options.job, "The job file (default: FEDRING_JOB)");
  app.add_option("--realm", options.realm, "This trainer's realm (default: FEDRING_REALM, or the kit's)")
      ->type_name("NAME");
  app.add_option("--index", options.index,
                 "Its number there, from 0 (default: FEDRING_INDEX, or its launcher's rank)")
      ->type_name("I");
  job::Access access;
  job::add_access_options(app, access);
  job::add_kit_option(app, access);
  app.add_option("--listen", options.listen,
                 "For the ring's other members (default: FEDRING_LISTEN, or a free port facing the broker)")
      ->type_name("HOST:PORTS");
  app.add_option("--advertise", options.advertise,
                 "What they dial, if that differs (default: FEDRING_ADVERTISE)")
      ->type_name("HOST[:PORT]");
  app.add_option("--out", options.out,
                 "For its saved state and audit log (default: FEDRING_OUT, or out/NAME)")
      ->type_name("DIR");
  bool only_check = false;
  app.add_flag("--check", only_check, "Read the job and this trainer's data, and join nothing");
  if (!parse_command_line(app, argc, argv)) return status_done;
  std::tie(options.broker, options.kit, options.proxy, options.broker_ca, options.insecure) =
      std::tie(access.broker, access.kit, access.proxy, access.broker_ca, access.insecure);

  const Setup setup = resolve(options);
  const builtin::Program program = builtin::make_program(setup.job, setup.id);
  if (only_check) return status_done;
  Run run = join(program.model, options);
  run.proximal_mu();  // The built-in models take it from the job.
  builtin::DataRecord data(setup.out, setup.id, program.data_hash);
  if (data.has_changed()) run.warn("its data has changed since it last trained");
  const TerminationHandler termination_handler(run);
  flush_denormals();
  for (Round& round : run.rounds()) {
    data.note_training();
    program.train(round);
  }
  return status_done;
}

}  // namespace
}  // namespace fedring::trainer

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    fedring::channels::Paho::keep_threads();
    return fedring::trainer::run(argc, argv);
  });
}
