#include <csignal>

#include "aggregator/server.hpp"
#include "diagnostics/command_line.hpp"
#include "diagnostics/wording.hpp"
#include "job/parse.hpp"
#include "job/plan.hpp"

namespace fedring::aggregator {
namespace {

struct Flags {
  std::string job;
  std::string broker;
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  std::string out;
  std::string role;
  std::string realm;
  std::size_t shard = 0;
};

void require_known_worker(const job::Job& job, const Flags& flags) {
  const auto refuse = [&](const char* flag, const std::string& value, const std::string& cause) {
    throw InputError(std::string(flag) + " " + quote(value) + ": the aggregator of " + flags.job + " " +
                     cause);
  };
  if (!flags.role.empty() && flags.role != job.aggregator.name)
    refuse("--role", flags.role, "is " + quote(job.aggregator.name));
  if (!flags.realm.empty()) refuse("--realm", flags.realm, "serves every realm");
  if (const std::size_t last = job.aggregator.shards - 1; flags.shard > last) {
    refuse("--shard", std::to_string(flags.shard),
           last == 0 ? "has only shard 0" : "has shards 0 to " + std::to_string(last));
  }
}

int run(int argc, char** argv) {
  CLI::App app("Runs a job's aggregator. Started again with the same --out, it resumes.",
               "fedring-aggregator");
  Flags flags;
  app.add_option("job", flags.job, "The job file")->envname("FEDRING_JOB")->required();
  add_broker_option(app, flags.broker);
  app.add_option("--listen", flags.listen, "For committers (default: a free loopback port)")
      ->type_name("HOST:PORT");
  app.add_option("--advertise", flags.advertise, "What they dial, if that differs")->type_name("HOST:PORT");
  app.add_option("--out", flags.out, "For the model and events (default: out/NAME)")->type_name("DIR");
  app.add_option("--role", flags.role, "The aggregator's role in the job")->type_name("NAME");
  app.add_option("--shard", flags.shard, "Which of its shards to be (default: 0)")->type_name("K");
  app.add_option("--realm", flags.realm)->group("");
  if (!parse_command_line(app, argc, argv)) return status_done;

  const job::Job job = job::load(flags.job);
  require_known_worker(job, flags);
  Options options{.broker = job::require_broker(job, flags.broker),
                  .listen = job::parse_address(flags.listen),
                  .out = flags.out.empty() ? job::default_out(job) : std::filesystem::path(flags.out),
                  .shard = flags.shard};
  if (!flags.advertise.empty()) {
    options.advertise = job::parse_address(flags.advertise);
    if (options.advertise->port == 0) throw InputError("--advertise: committers cannot dial port 0");
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then shows as an error, as a full disk does.
  flags.shard == 0 ? lead(job, options) : follow(job, options);
  return status_done;
}

}  // namespace
}  // namespace fedring::aggregator

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::aggregator::run(argc, argv); });
}
