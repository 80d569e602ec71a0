// The fedring-aggregator program. Its flags choose the process: the coordinator, a shard worker or a middle
// aggregator.
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>

#include "aggregator/process/new_realms.hpp"
#include "aggregator/process/server.hpp"
#include "diagnostics/wording.hpp"
#include "job/access_options.hpp"
#include "job/parse/parse.hpp"
#include "job/plan.hpp"

namespace fedring::aggregator {
namespace {

struct Flags {
  std::string job;
  job::Access access;
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  std::string out;
  std::string role;
  std::string realm;
  std::size_t shard = 0;
  std::optional<std::uint64_t> from_round;
  std::optional<int> rule_socket;
};

/// The aggregator that the flags name. --realm is enough to name a middle aggregator, and so is a --role that
/// has just one realm.
job::Tier find_tier(const job::Job& job, const Flags& flags) {
  const auto refuse = [&](const char* flag, const std::string& value, const std::string& cause) {
    throw InputError(fmt::format("{} {}: in {}, {}", flag, quote(value), flags.job, cause));
  };
  std::vector<std::string> roles{job.aggregator.name};
  std::vector<std::string> realms;
  for (const job::AggregatorRole& role : job.middles) {
    roles.push_back(role.name);
    if (flags.role.empty() || flags.role == role.name)
      realms.insert(realms.end(), role.realms.begin(), role.realms.end());
  }
  if (!flags.role.empty() && std::ranges::count(roles, flags.role) == 0)
    refuse("--role", flags.role, "no aggregator has that role; " + suggestion(flags.role, roles));
  const bool names_a_middle = !flags.role.empty() && !realms.empty();
  if (names_a_middle && flags.realm.empty() && realms.size() > 1)
    refuse("--role", flags.role,
           "that role has several aggregators; add --realm with one of " + listing(realms));
  const std::string realm = names_a_middle && flags.realm.empty() ? realms.front() : flags.realm;
  if (!realm.empty() && std::ranges::count(realms, realm) == 0) {
    refuse("--realm", realm,
           realms.empty() ? "that aggregator serves every realm"
                          : "no such aggregator has that realm; " + suggestion(realm, realms));
  }
  job::Tier tier = job::Tier::of(job, realm).value();
  if (const std::size_t last = tier.role().shards - 1; flags.shard > last) {
    refuse("--shard", std::to_string(flags.shard),
           last == 0 ? "that aggregator has only shard 0"
                     : "that aggregator has shards 0 to " + std::to_string(last));
  }
  return tier;
}

/// Each committer takes a descriptor, and each spilled commit another. The usual 1,024 are too few.
void allow_all_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

int run(int argc, char** argv) {
  CLI::App app("Runs a job's aggregator. Started again with the same --out, it resumes.",
               "fedring-aggregator");
  Flags flags;
  app.add_option("job", flags.job, "The job file")->envname("FEDRING_JOB")->required();
  job::add_access_options(app, flags.access);
  job::add_kit_option(app, flags.access);
  app.add_option("--listen", flags.listen, "For committers (default: a free loopback port)")
      ->type_name("HOST:PORT");
  app.add_option("--advertise", flags.advertise, "What they dial, if that differs")->type_name("HOST[:PORT]");
  app.add_option("--out", flags.out, "For the model and events (default: out/NAME)")->type_name("DIR");
  job::add_from_round_option(app, flags.from_round);
  app.add_option("--role", flags.role, "The aggregator's role in the job")->type_name("NAME");
  app.add_option("--shard", flags.shard, "Which of its shards to be (default: 0)")->type_name("K");
  app.add_option("--realm", flags.realm, "Be the middle aggregator of this realm (default: the root)")
      ->type_name("R");
  app.add_option("--rule-socket", flags.rule_socket)->group("");  // For fedring.aggregate alone.
  if (!parse_command_line(app, argc, argv)) return status_done;

  job::Job job = job::load(flags.job);
  const job::Tier tier = find_tier(job, flags);
  if (flags.from_round && (!tier.is_root() || flags.shard != 0))
    throw InputError(
        "--from-round is for shard 0 of the root aggregator; all other processes follow that one");
  if (flags.rule_socket.has_value() == tier.role().command.empty()) {
    throw InputError(flags.job +
                     (flags.rule_socket
                          ? ": fedring.aggregate needs a job whose aggregator has a command"
                          : ": the aggregator has a command, which brings its rule; start that instead"));
  }
  if (flags.rule_socket) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  Options options{.network = {job, flags.access},
                  .listen = job::parse_binding(flags.listen),
                  .out = flags.out.empty() ? job::default_out(job) : std::filesystem::path(flags.out),
                  .shard = flags.shard,
                  .from_round = flags.from_round,
                  .expect_realm = NewRealms(job),
                  .rule_socket = flags.rule_socket};
  options.network.require_holder(job::Principal::of(job, tier.id()));
  if (job.privacy.threshold && !options.network.holder())
    throw InputError(flags.job + ": secure aggregation needs kits; pass --kit");
  if (!flags.advertise.empty()) options.advertise = job::parse_host(flags.advertise);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then shows as an error, as a full disk does.
  allow_all_descriptors();
  if (tier.is_root()) {
    flags.shard == 0 ? run_coordinator(job, options) : run_shard_worker(job, options);
  } else {
    run_middle(tier, options);
  }
  return status_done;
}

}  // namespace
}  // namespace fedring::aggregator

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::aggregator::run(argc, argv); });
}
