#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/access_options.hpp"
#include "job/parse/parse.hpp"
#include "orchestrator/doctor/doctor.hpp"
#include "orchestrator/export/tables.hpp"
#include "orchestrator/flame/import.hpp"
#include "orchestrator/init.hpp"
#include "orchestrator/plan_output.hpp"
#include "orchestrator/planning/advice.hpp"
#include "orchestrator/planning/options.hpp"
#include "orchestrator/provision/broker.hpp"
#include "orchestrator/provision/provision.hpp"
#include "orchestrator/python.hpp"
#include "orchestrator/run/launcher.hpp"
#include "orchestrator/simulation/command.hpp"
#include "orchestrator/site/agent.hpp"
#include "orchestrator/viewing/commands.hpp"
#include "orchestrator/viewing/report.hpp"

namespace fedring::orchestrator {
namespace {

struct Flags {
  std::string job;
  job::Access access;
  std::string out;
  std::string folder = ".";
  bool json = false;
  bool torch = false;
  bool secure = false;
  bool dashboard = false;
  std::string listen = "127.0.0.1";
  std::uint64_t seeds = 1000;
  std::uint64_t seed = 0;
  std::optional<std::uint64_t> from_round;
  std::vector<std::string> folders;
  std::string policy;
  Tracking tracking;
  Export exported;
  Import imported;
  Provisioning kits;
  std::string request;
  DoctorOptions doctor_options;
  planning::Options link;
};

std::filesystem::path programs_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

job::Deployment deployment_of(const Flags& flags) {
  job::Deployment deployment{.programs = programs_folder(), .access = flags.access.or_environment()};
  // FEDRING_KIT names one kit, and a plan needs the folder of all kits.
  deployment.access.kit = flags.access.kit;
  if (!flags.out.empty()) deployment.out = flags.out;
  return deployment;
}

void print_plan(const job::Job& job, const Flags& flags) {
  job::Deployment deployment = deployment_of(flags);
  job::Access& access = deployment.access;
  if (access.broker.empty() && access.kit.empty() && job.broker) access.broker = job.broker->url();
  const std::vector<job::Worker> workers = job::plan(job, deployment);
  if (!flags.json && access.broker.empty() && access.kit.empty())
    fmt::print("# The job names no broker: set FEDRING_BROKER for each of these.\n");
  fmt::print("{}", flags.json ? plan_as_json(workers) : plan_as_text(workers));
}

int perform(const std::string& command, const job::Job& job, const Flags& flags) {
  if (command == "validate") {
    fmt::print("{}: job {} is valid: {} in {}, {}\n", job.file.string(), job.name,
               counted(job.expected_trainers().size(), "trainer"), counted(job.realms().size(), "realm"),
               counted(job.rounds, "round"));
    print_privacy(job);
  } else if (command == "plan") {
    print_plan(job, flags);
  } else if (command == "provision") {
    for (const std::string& line : flags.request.empty() ? provision(job, flags.kits)
                                                         : make_request(job, flags.request, flags.kits.out))
      fmt::print("{}\n", line);
  } else if (command == "doctor") {
    return doctor(job, deployment_of(flags), flags.doctor_options);
  } else if (command == "simulate") {
    flags.seed > 0 ? replay(job, flags.seed) : simulate_many(job, flags.seeds);
  } else if (command == "watch") {
    watch(job, {job, flags.access});
  } else if (command == "dashboard") {
    serve_dashboard(job, {job, flags.access}, job::parse_binding(flags.listen));
  } else if (command == "status") {
    return print_status(job, {job, flags.access}, flags.json);
  } else if (command == "stop") {
    return stop(job, {job, flags.access});
  } else {
    job::Deployment deployment = deployment_of(flags);
    if (!deployment.out) deployment.out = job::default_out(job);
    const auto dashboard = flags.dashboard ? std::optional(job::parse_binding(flags.listen)) : std::nullopt;
    return launch(job, deployment, {flags.secure, dashboard, flags.from_round});
  }
  return status_done;
}

std::string required_kit(const std::string& command, const Flags& flags) {
  std::string kit = job::flag_or_environment(flags.access.kit, "FEDRING_KIT");
  if (kit.empty()) throw InputError(fmt::format("fedring {}: --kit is required; see --help", command));
  return kit;
}

int perform(const std::string& command, const Flags& flags) {
  if (command == "init") {
    write_starter(flags.folder, flags.torch, programs_folder());
    return status_done;
  }
  if (command == "broker") become_broker(required_kit(command, flags));
  if (command == "site") {
    job::Access access = flags.access.or_environment();
    access.kit = required_kit(command, flags);
    serve_site(load_policy(flags.policy), access);
    return status_done;
  }
  if (command == "track") become_tracker(flags.tracking, programs_folder());
  if (command == "import-flame") {
    const flame::Imported imported = flame::import_job(flags.folder);
    fmt::print("{}", imported.job);
    for (const std::string& note : imported.notes) fmt::print(stderr, "note: {}\n", note);
    return status_done;
  }
  if (command == "export") {
    const Export& request = flags.exported;
    if (request.format == "hf" && (request.follow || is_url(request.destination)))
      throw InputError("fedring export: --format hf writes a folder, once");
    request.format == "hf" ? export_pretrained(request) : export_tables(request, programs_folder());
    return status_done;
  }
  if (command == "import") {
    import_tables(flags.imported, programs_folder());
    return status_done;
  }
  if (command == "report") {
    fmt::print("the report is {}\n", write_report(flags.folders, flags.out).string());
    return status_done;
  }
  if (command == "plan" && flags.link.are_given()) {
    fmt::print("{}", planning::advice(flags.link.workload()));
    return status_done;
  }
  const std::string file = job::flag_or_environment(flags.job, "FEDRING_JOB");
  if (file.empty()) throw InputError(fmt::format("fedring {}: job is required; see --help", command));
  return perform(command, job::load(file), flags);
}

/// Adds the commands that take no job file, and returns their names.
std::vector<std::string> add_file_commands(CLI::App& app, Flags& flags) {
  CLI::App& init = *app.add_subcommand("init", "Write a job and a Python script to start from");
  init.add_option("folder", flags.folder, "Where to put them (default: here)");
  init.add_flag("--torch", flags.torch, "For PyTorch rather than NumPy");

  job::add_kit_option(*app.add_subcommand("broker", "Run a hub's MQTT broker, from its kit"), flags.access);

  app.add_subcommand("import-flame", "Print a job of Flame's as one of fedring's")
      ->add_option("folder", flags.folder, "With its schema.json, dataSpec.json and modelSpec.json")
      ->required();

  CLI::App& exporting =
      *app.add_subcommand("export", "Write a job's embedding tables, or its model for transformers");
  exporting.add_option("out", flags.exported.out, "The job's output folder")->required();
  exporting
      .add_option("destination", flags.exported.destination,
                  "The file or the folder to write, or redis://HOST:PORT")
      ->required();
  exporting
      .add_option("--format", flags.exported.format,
                  "Keys and values in safetensors, or a folder for from_pretrained")
      ->check(CLI::IsMember({"tables", "hf"}))
      ->capture_default_str();
  exporting.add_option("--site", flags.exported.site,
                       "The local tables of this realm, or of this trainer if it has no ring");
  exporting.add_flag("--slots", flags.exported.slots, "Also the optimiser's slots");
  exporting.add_flag("--force", flags.exported.replace, "Replace what is there");
  exporting.add_flag("--follow", flags.exported.follow,
                     "Send each new checkpoint to Redis, until the job ends");

  CLI::App& importing =
      *app.add_subcommand("import", "Have a new job's embedding tables start from existing rows");
  importing.add_option("source", flags.imported.source, "A file of tables, or redis://HOST:PORT")->required();
  importing.add_option("out", flags.imported.out, "The new job's output folder")->required();
  importing.add_option("--site", flags.imported.site,
                       "As local tables of this realm, or of this trainer if it has no ring");
  importing.add_option("--job", flags.imported.job, "The job whose tables are in Redis")->type_name("NAME");

  CLI::App& report = *app.add_subcommand(
      "report", "Write a job's dashboard, or a comparison of several jobs, as one HTML file");
  report.add_option("folders", flags.folders, "The jobs' output folders")->required();
  report
      .add_option("--out", flags.out, "The file to write (default: report.html, in the one folder or here)")
      ->type_name("FILE");

  CLI::App& track = *app.add_subcommand("track", "Write a job's parameters and metrics to a tracker");
  track.add_option("out", flags.tracking.out, "The job's output folder")->required();
  track.add_option("--tensorboard", flags.tracking.tensorboard, "TensorBoard's folder")->type_name("DIR");
  track.add_option("--mlflow", flags.tracking.mlflow, "MLflow's tracking URI")
      ->type_name("URI")
      ->excludes("--tensorboard");
  track.add_flag("--follow", flags.tracking.follow, "Go on until the job ends");

  CLI::App& site =
      *app.add_subcommand("site", "Wait at a site for jobs, and run those that its policy allows");
  site.add_option("policy", flags.policy, "The site's policy file")->required();
  job::add_kit_option(site, flags.access);
  job::add_access_options(site, flags.access);
  return {"init", "broker", "import-flame", "export", "import", "report", "track", "site"};
}

void add_provision_options(CLI::App& command, Flags& flags) {
  Provisioning& kits = flags.kits;
  command.add_option("--out", kits.out, "For the CA and the kits (default: kits)")->type_name("DIR");
  CLI::Option* certificate =
      command.add_option("--ca-cert", kits.ca_certificate, "An existing CA, with those above it");
  CLI::Option* key = command.add_option("--ca-key", kits.ca_key, "Its key, which is not copied");
  const auto add_list = [&](const char* flag, auto& list, const char* type, const char* purpose) {
    return command.add_option(flag, list, purpose)->type_name(type)->allow_extra_args(false);
  };
  const std::array of_the_hub{
      certificate->type_name("FILE")->needs(key),
      key->type_name("FILE")->needs(certificate),
      add_list("--host", kits.hosts, "[KIT=]HOST", "A name or address of the hub, or of that kit's holder"),
      command.add_option("--broker", kits.broker, "What sites dial (default: mqtts://HOST:8883)")
          ->type_name("URL"),
      command.add_option("--days", kits.days, "How long new certificates last (default: 365)")
          ->check(CLI::Range(1e-5, 7300.0, "N")),
      add_list("--except", kits.except, "KIT", "Leave it out for now, as it will send a request"),
      add_list("--sign", kits.sign, "KIT FILE", "Answer its signing request"),
      add_list("--renew", kits.renew, "KIT", "Give it a new certificate"),
      add_list("--revoke", kits.revoke, "KIT", "Shut it out")};
  CLI::Option* request =
      command.add_option("--request", flags.request, "At a site: make a key and a signing request")
          ->type_name("KIT");
  for (CLI::Option* option : of_the_hub) request->excludes(option);
}

void add_doctor_options(CLI::App& command, DoctorOptions& doctor_options) {
  command.add_option("--realm", doctor_options.realm, "The site (default: FEDRING_REALM, or the kit's)")
      ->type_name("R");
  command.add_option("--index", doctor_options.index, "Whose data to read (default: FEDRING_INDEX, or 0)")
      ->type_name("I");
  command.add_option("--listen", doctor_options.listen, "As for the trainer")->type_name("HOST:PORTS");
  command.add_option("--advertise", doctor_options.advertise, "As for the trainer")->type_name("HOST[:PORT]");
}

void add_simulate_options(CLI::App& command, Flags& flags) {
  const CLI::Range seeds(std::int64_t{1}, std::int64_t{1'000'000'000'000}, "N");
  command.add_option("--seeds", flags.seeds, "How many runs (default: 1000)")
      ->check(seeds)
      ->excludes(
          command.add_option("--seed", flags.seed, "Print the transcript of this one run")->check(seeds));
}

int run(int argc, char** argv) {
  CLI::App app("Writes, checks, plans, provisions, runs, watches and simulates federated training jobs.",
               "fedring");
  app.require_subcommand(0, 1);
  Flags flags;
  std::vector<std::string> commands = add_file_commands(app, flags);

  const auto add_command = [&](const char* name, const char* purpose) -> CLI::App& {
    commands.emplace_back(name);
    CLI::App& command = *app.add_subcommand(name, purpose);
    // CLI11's `envname` is not used, since the commands that were not given would overwrite the argument with
    // the variable.
    command.add_option("job", flags.job, "The job file (default: FEDRING_JOB)");
    return command;
  };
  add_command("validate", "List every problem in a job file");
  CLI::App& plan = add_command("plan", "Print each worker's command, or which settings hide a link");
  plan.add_flag("--json", flags.json, "As JSON");
  CLI::App& launch =
      add_command("run", "Run all of a job on this machine, with a private broker unless one is named");
  for (CLI::App* command : {&plan, &launch}) {
    command->add_option("--out", flags.out, "For the model and events (default: out/NAME)")->type_name("DIR");
    job::add_access_options(*command, flags.access);
    command->add_option("--kits", flags.access.kit, "The folder that fedring provision made")
        ->type_name("DIR");
  }
  planning::add_options(plan, flags.link);
  job::add_from_round_option(launch, flags.from_round);
  launch.add_flag("--secure", flags.secure, "With a private broker, TLS and throwaway kits")
      ->excludes("--broker", "--broker-ca", "--insecure", "--kits", "--proxy");
  add_provision_options(add_command("provision", "Make, renew and revoke a job's certificates"), flags);
  CLI::App& doctor = add_command("doctor", "Check at a site all that its trainers will need");
  add_doctor_options(doctor, flags.doctor_options);
  CLI::App& status = add_command("status", "Print a job's state, and exit with a status that tells it");
  status.add_flag("--json", flags.json, "As JSON");
  CLI::App& dashboard =
      add_command("dashboard", "Serve a live page of a job, and its metrics for Prometheus");
  const auto add_listen = [&](CLI::App& command) {
    return command.add_option("--listen", flags.listen, "For the page (default: a free loopback port)")
        ->type_name("HOST:PORT");
  };
  add_listen(dashboard);
  add_listen(launch)->needs(launch.add_flag("--dashboard", flags.dashboard, "Serve a live page too"));
  for (CLI::App* command : {&doctor, &status, &dashboard, &add_command("watch", "Follow a running job"),
                            &add_command("stop", "End a job after its current round")}) {
    job::add_access_options(*command, flags.access);
    job::add_kit_option(*command, flags.access);
  }
  add_simulate_options(
      add_command("simulate", "Try a job's topology and timeouts against faults, on virtual time"), flags);

  if (argc > 1 && argv[1][0] != '-' && std::ranges::count(commands, argv[1]) == 0) {
    throw InputError(
        fmt::format("fedring: {} is not a command; {}", quote(argv[1]), suggestion(argv[1], commands)));
  }
  if (!parse_command_line(app, argc, argv)) return status_done;
  if (app.get_subcommands().empty()) throw InputError(app.help());
  return perform(app.get_subcommands().front()->get_name(), flags);
}

}  // namespace
}  // namespace fedring::orchestrator

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::orchestrator::run(argc, argv); });
}
