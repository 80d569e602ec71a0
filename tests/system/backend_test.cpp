// Whole jobs on each back end. What runs on a "GPU" here runs on the test double in tests/gpu_double, which
// the test names call "the double".
#include <csignal>
#include <fstream>
#include <ranges>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

json job_on(const std::string& backend, const std::string& sync = "weights") {
  json job = synthetic_job(R"({"rounds": 3, "roles": {"trainer": {"realms": {"eu": 4, "us": 1}}}})");
  job["channels"]["ring"].update({{"backend", backend}, {"sync", sync}, {"bucket_bytes", 1000}});
  return job;
}

Child& start(Deployment& deployment, const std::string& name, const std::string& id, Names variables) {
  variables.insert(variables.begin(), {"env", "LD_LIBRARY_PATH=" + program("gpu-double")});
  variables.insert(variables.end(),
                   {program(name), "job.json", "--realm", id.substr(0, 2), "--index", id.substr(3)});
  return deployment.start(variables);
}

/// Members with odd indexes are on a second host if `two_hosts`.
std::map<std::string, Child*> start_job(Deployment& deployment, const std::string& name,
                                        bool two_hosts = false, const std::string& variable = "NOTHING=") {
  deployment.start_broker();
  deployment.start_aggregator();
  std::map<std::string, Child*> trainers;
  for (const std::string id : {"eu/0", "eu/1", "eu/2", "eu/3", "us/0"})
    trainers[id] =
        &start(deployment, name, id,
               {variable, two_hosts && id.back() % 2 == 1 ? "FEDRING_HOST=second" : "FEDRING_HOST=first"});
  return trainers;
}

void survive_a_kill(Deployment& deployment, const std::map<std::string, Child*>& trainers,
                    const std::string& backend, const std::string& why) {
  deployment.await_output(*trainers.at("eu/0"), "held at 2.1");
  trainers.at("eu/0")->signal(SIGKILL);
  deployment.await_success();
  const std::vector<json> rounds = deployment.events("round");
  CHECK(trainers_in(rounds.at(0)).size() == 5);
  CHECK(trainers_in(rounds.at(1)) == Names{"eu/1", "eu/2", "eu/3", "us/0"});
  require_uniform(deployment.model(), synthetic_value(rounds));
  const json view = deployment.await_event("view", {{"members", {"eu/1", "eu/2", "eu/3"}}});
  CHECK(view["backend"] == backend);
  CHECK_THAT(view["why"], ContainsSubstring(why));
}

}  // namespace

TEST_CASE("a hybrid job survives a kill on each of the host's back ends and the view says which and why") {
  const auto [asked, two_hosts, backend, why] =
      GENERATE(Catch::Generators::table<std::string, bool, std::string, std::string>({
          {"auto", false, "shm", "eu/1 has no tensors on a GPU, and all members are on one host"},
          {"auto", true, "tcp", "eu/1 and eu/2 are on different hosts"},
          {"tcp", false, "tcp", "the job asks for it"},
          {"hierarchical", true, "hierarchical", "the job asks for it"},
      }));
  Deployment deployment(job_on(asked, GENERATE("weights", "gradients")));
  deployment.hold("eu/0", 2, 1);
  survive_a_kill(deployment, start_job(deployment, "scripted-trainer", two_hosts), backend, why);
}

TEST_CASE("on each back end a kill amid lookups takes only the dead member's rows back") {
  std::vector<std::string> backends{"tcp", "shm", "hierarchical"};
#ifdef FEDRING_GPU_DOUBLE
  backends.emplace_back("nccl");
#endif
  const std::string backend = GENERATE_COPY(from_range(backends));
  Deployment deployment(patched(job_on(backend, "gradients"), R"({"roles": {"aggregator": {"shards": 2},
                                "trainer": {"realms": {"us": null}}}})"));
  deployment.hold("eu/0", 2, 1);
  deployment.start_broker();
  deployment.start_aggregator();
  deployment.start_aggregator({"--shard", "1"});
  std::vector<Child*> trainers;
  for (const std::string id : {"eu/0", "eu/1", "eu/2", "eu/3"}) {
    const bool elsewhere = backend == "hierarchical" && id.back() % 2 == 1;
    trainers.push_back(
        &start(deployment, "table-trainer", id, {elsewhere ? "FEDRING_HOST=second" : "NOTHING="}));
  }
  deployment.await_output(*trainers.front(), "held at 2.1");
  trainers.front()->signal(SIGKILL);
  deployment.await_output(*trainers.back(), "the rows end on 5 and 6.");
  deployment.await_event("view", {{"members", {"eu/1", "eu/2", "eu/3"}}, {"backend", backend}});
}

TEST_CASE("asking for shared memory refuses a trainer on another host") {
  Deployment deployment(job_on("shm"));
  deployment.start_broker();
  deployment.start_aggregator();
  start(deployment, "fedring-trainer", "eu/0", {});
  deployment.await_event("join");
  Child& remote = start(deployment, "fedring-trainer", "eu/1", {"FEDRING_HOST=second"});
  CHECK(deployment.await_exit(remote) == 2);
  CHECK_THAT(remote.output(),
             ContainsSubstring("the ring's backend is shm, and eu/0 and eu/1 are on different hosts"));
}

TEST_CASE("asking for NCCL with no GPU says so") {
  Deployment deployment(job_on("nccl"));
  deployment.broker_address();
  Child& trainer = deployment.start({"env", "CUDA_VISIBLE_DEVICES=", program("fedring-trainer"), "job.json",
                                     "--realm", "eu", "--index", "0"});
  CHECK(deployment.await_exit(trainer) == 2);
  CHECK_THAT(trainer.output(), ContainsSubstring("the ring's backend is nccl, and there is no GPU"));
}

#ifdef FEDRING_GPU_DOUBLE

TEST_CASE("on the double the kernel and NCCL pass the conformance suite with 1 to 8 ranks") {
  const auto [gpus, ranks] = GENERATE(Catch::Generators::table<std::string, Names>(
      {{"8", {"1", "2", "3", "4"}}, {"8", {"5", "6"}}, {"2", {"7", "8"}}}));
  Deployment deployment(job_on("nccl"));
  Names command{"env",
                "LD_LIBRARY_PATH=" + program("gpu-double"),
                "FEDRING_DOUBLE_GPUS=" + gpus,
                program("fedring-gpu-check"),
                "--megabytes",
                "2",
                "--ranks"};
  command.insert(command.end(), ranks.begin(), ranks.end());
  Child& check = deployment.start(command);
  const int status = deployment.await_exit(check);
  CHECK_THAT(check.output(), ContainsSubstring("which is no GPU") && ContainsSubstring("kernels: passed") &&
                                 ContainsSubstring("ncclAllReduce alone"));
  CHECK(status == 0);
}

TEST_CASE("on the double a hybrid job with tensors on GPUs survives a kill") {
  const bool one_gpu = GENERATE(false, true);
  Deployment deployment(job_on("auto", GENERATE("weights", "gradients")));
  if (one_gpu) deployment.folder().write("one-gpu", "");
  deployment.hold("eu/0", 2, 1);
  survive_a_kill(deployment, start_job(deployment, "gpu-trainer"), one_gpu ? "shm" : "nccl",
                 one_gpu ? "eu/1 and eu/2 share a GPU" : "every member has a GPU of its own");
}

TEST_CASE("on the double steps from GPUs survive a kill in a ring and run ahead without one") {
  Deployment deployment(patched(job_on("auto"), R"({"channels": {"uplink": {"sync": "gradients"}}})"));
  deployment.hold("eu/0", 2, 1);
  const auto trainers = start_job(deployment, "gpu-trainer");
  survive_a_kill(deployment, trainers, "nccl", "every member has a GPU of its own");
  CHECK_THAT(trainers.at("us/0")->output(),
             ContainsSubstring("round 2 runs on 2.818") && ContainsSubstring("round 3 runs on 5.818"));
}

TEST_CASE("on the double a trainer on the host can be told to use NCCL") {
  Deployment deployment(job_on("nccl", GENERATE("weights", "gradients")));
  deployment.hold("eu/0", 2, 1);
  survive_a_kill(deployment, start_job(deployment, "scripted-trainer"), "nccl", "the job asks for it");
}

TEST_CASE("on the double a member on the host reduces buckets of several windows with members on GPUs") {
  const std::string backend = GENERATE("shm", "tcp");
  Deployment deployment(
      patched(job_on(backend, "gradients"), R"({"channels": {"ring": {"bucket_bytes": null}}})"));
  deployment.folder().write("eu-1-on-host", "");
  start_job(deployment, "gpu-trainer");
  deployment.await_success();
  for (const json& round : deployment.events("round")) CHECK(trainers_in(round).size() == 5);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a ring that syncs weights takes the same device memory for any model") {
  const auto taken_beside = [](std::size_t megabytes) {
    Deployment deployment(
        patched(job_on("nccl"), R"({"roles": {"trainer": {"realms": {"eu": 2, "us": null}}}})"));
    deployment.start_broker();
    deployment.start_aggregator();
    for (const std::string index : {"0", "1"})
      deployment.start({"env", "LD_LIBRARY_PATH=" + program("gpu-double"), "FEDRING_DOUBLE_PEAKS=peaks",
                        "FEDRING_JOB=job.json", "FEDRING_REALM=eu", "FEDRING_INDEX=" + index,
                        program("large-gpu-trainer"), std::to_string(megabytes)});
    deployment.await_success();
    require_uniform(deployment.model(), 3 * 1.5);
    std::ifstream peaks(deployment.folder().path() / "peaks");
    return std::ranges::max(std::views::istream<std::size_t>(peaks)) - megabytes * 1'000'000;
  };
  const std::size_t taken = taken_beside(10);
  CHECK(taken < std::size_t{64} << 20U);
  CHECK(taken_beside(50) == taken);
}

TEST_CASE("on the double a ring falls back if NCCL keeps failing and loses nobody") {
  Deployment deployment(job_on("auto"));
  start_job(deployment, "gpu-trainer", false, "FEDRING_DOUBLE_CANNOT_CONNECT=1");
  deployment.await_success();
  CHECK(deployment.events("leave").empty());
  CHECK_THAT(deployment.await_event("view", {{"backend", "shm"}})["why"],
             ContainsSubstring("keeps failing with NCCL"));
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double trainers that must use an NCCL which never works exit with the cause") {
  // A ring of one may commit before its fault is acted on, so a short job could end.
  Deployment deployment(patched(job_on("nccl"), R"({"rounds": 100000})"));
  const auto trainers = start_job(deployment, "gpu-trainer", false, "FEDRING_DOUBLE_CANNOT_CONNECT=1");
  for (const auto& [id, trainer] : trainers) {
    CHECK(deployment.await_exit(*trainer) == 1);
    CHECK_THAT(trainer->output(), ContainsSubstring("it keeps failing in a ring of one: NCCL"));
  }
}

TEST_CASE("on the double a ring falls back from an NCCL that is too old") {
  Deployment deployment(job_on("auto"));
  start_job(deployment, "gpu-trainer", false, "FEDRING_DOUBLE_NCCL_VERSION=21806");
  deployment.await_success();
  CHECK_THAT(deployment.await_event("view", {{"backend", "shm"}})["why"],
             ContainsSubstring("its version is 2.18.6, and fedring needs 2.19.1 or later"));
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double NCCL is told the ring's interface") {
  Deployment deployment(job_on("nccl"));
  start_job(deployment, "gpu-trainer", false, "FEDRING_DOUBLE_INTERFACE==lo");
  deployment.await_success();
  CHECK(deployment.events("leave").empty());
}

TEST_CASE("on the double a ring falls back if NCCL hangs on the interface that the user has set") {
  Deployment deployment(job_on("auto"));
  deployment.folder().write("nccl.conf", "NCCL_SOCKET_IFNAME=docker0\n");
  deployment.start_broker();
  deployment.start_aggregator();
  for (const char* id : {"eu/0", "eu/1", "eu/2", "eu/3", "us/0"})
    start(deployment, "gpu-trainer", id, {"FEDRING_DOUBLE_INTERFACE==lo", "NCCL_CONF_FILE=nccl.conf"});
  deployment.await_success();
  CHECK(deployment.events("leave").empty());
  CHECK_THAT(deployment.await_event("view", {{"backend", "shm"}})["why"],
             ContainsSubstring("for its connections"));
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a ring outlives a frozen member that its aborts wait for") {
  const std::string backend = GENERATE("auto", "nccl");
  Deployment deployment(patched(job_on(backend, "gradients"), R"({"failure_timeout_s": 3})"));
  deployment.hold("eu/0", 2, 1);
  const auto trainers = start_job(deployment, "gpu-trainer");
  deployment.await_output(*trainers.at("eu/0"), "held at 2.1");
  trainers.at("eu/0")->signal(SIGSTOP);
  deployment.await_event("done");
  CHECK(trainers_in(deployment.events("round").at(1)) == Names{"eu/1", "eu/2", "eu/3", "us/0"});
  CHECK(deployment.await_exit(*trainers.at("eu/1")) == 0);
  const std::string report =
      backend == "auto" ? deployment.await_event("view", {{"backend", "shm"}})["why"].get<std::string>()
                        : trainers.at("eu/1")->output();
  CHECK_THAT(report, ContainsSubstring("abort has not returned"));
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a job outlives slow allocations and a communicator of the program's own") {
  Deployment deployment(patched(job_on("auto", "gradients"), R"({"failure_timeout_s": 3})"));
  const bool is_slow = GENERATE(true, false);
  if (!is_slow) deployment.folder().write("own-communicator", "");
  start_job(deployment, "gpu-trainer", false, is_slow ? "FEDRING_DOUBLE_ALLOCATION_MS=300" : "NOTHING=");
  deployment.await_event("done");
  for (const json& round : deployment.events("round")) CHECK(trainers_in(round).size() == 5);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a ring falls back if a member has no memory left for NCCL") {
  Deployment deployment(job_on("auto"));
  start_job(deployment, "gpu-trainer", false, "FEDRING_DOUBLE_MEMORY=20000000");
  deployment.await_success();
  CHECK_THAT(deployment.await_event("view", {{"backend", "shm"}})["why"], ContainsSubstring("out of memory"));
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a trainer with no memory for a window says so if its ring cannot fall back") {
  Deployment deployment(job_on("nccl"));
  deployment.start_broker();
  deployment.start_aggregator();
  Child& failing = start(deployment, "gpu-trainer", "eu/0", {"FEDRING_DOUBLE_MEMORY=20000000"});
  for (const char* id : {"eu/1", "eu/2", "eu/3", "us/0"}) start(deployment, "gpu-trainer", id, {});
  CHECK(deployment.await_exit(failing) == 1);
  CHECK_THAT(failing.output(), ContainsSubstring("the GPU cannot allocate 4.2 MB: out of memory"));
  deployment.await_event("done");
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a trainer whose GPU fails it says why and the others go on") {
  const auto [variable, cause] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {"FEDRING_DOUBLE_BAD_IMAGE=1",
       "cannot load fedring's kernel: device kernel image is invalid. The kernel was built with CUDA 1"},
      {"FEDRING_DOUBLE_BAD_IMAGE=1", "is for CUDA 12.0"},
      {"FEDRING_DOUBLE_MEMORY=10000000", "the GPU cannot allocate 4.2 MB: out of memory"},
  }));
  Deployment deployment(patched(job_on("auto"), R"({"roles": {"aggregator": {"join_wait_s": 3}}})"));
  deployment.start_broker();
  deployment.start_aggregator();
  Child& failing = start(deployment, "gpu-trainer", "eu/0", {variable});
  for (const char* id : {"eu/1", "eu/2", "eu/3", "us/0"}) start(deployment, "gpu-trainer", id, {});
  CHECK(deployment.await_exit(failing) == 1);
  CHECK_THAT(failing.output(), ContainsSubstring(cause));
  deployment.await_event("done");
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a ring that asks for NCCL outlasts an abort that holds up everybody's") {
  Deployment deployment(patched(job_on("nccl", "gradients"), R"({"failure_timeout_s": 3})"));
  deployment.hold("eu/0", 2, 1);
  deployment.start_broker();
  deployment.start_aggregator();
  Child& killed = start(deployment, "gpu-trainer", "eu/0", {});
  Child& hung = start(deployment, "gpu-trainer", "eu/1", {"FEDRING_DOUBLE_ABORT_HANGS=1"});
  for (const char* id : {"eu/2", "eu/3", "us/0"}) start(deployment, "gpu-trainer", id, {});
  deployment.await_output(killed, "held at 2.1");
  killed.signal(SIGKILL);
  CHECK(deployment.await_exit(hung) == 0);
  CHECK_THAT(hung.output(), ContainsSubstring("NCCL's abort has not returned"));
  CHECK(trainers_in(deployment.events("round").at(1)) == Names{"eu/1", "eu/2", "eu/3", "us/0"});
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("on the double a trainer whose GPU NCCL never lets go of exits and the others go on") {
  Deployment deployment(patched(job_on("nccl", "gradients"), R"({"failure_timeout_s": 3})"));
  deployment.start_broker();
  deployment.start_aggregator();
  Child& hung = start(deployment, "gpu-trainer", "eu/1", {"FEDRING_DOUBLE_KERNEL_HANGS=1"});
  for (const char* id : {"eu/0", "eu/2", "eu/3", "us/0"}) start(deployment, "gpu-trainer", id, {});
  CHECK(deployment.await_exit(hung) == 1);
  CHECK_THAT(hung.output(), ContainsSubstring("NCCL's abort has not returned"));
  deployment.await_event("done");
  CHECK(trainers_in(deployment.events("round").at(0)) == Names{"eu/0", "eu/2", "eu/3", "us/0"});
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

#endif

}  // namespace fedring::test
