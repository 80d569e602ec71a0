// Processes that a user starts one by one, and what can be seen of them from outside.
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "channels/framing/frame.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/relay.hpp"

namespace fedring::test {
namespace {

Child& mosquitto(Deployment& deployment, const std::string& tool, const std::vector<std::string>& arguments) {
  std::vector<std::string> command{"mosquitto_" + tool,
                                   "-h",
                                   "127.0.0.1",
                                   "-p",
                                   std::to_string(deployment.broker_address().port),
                                   "-q",
                                   "1"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return deployment.start(command);
}

/// Returns once it is subscribed, which shows in a retained message on another topic.
Child& subscribe(Deployment& deployment, const std::string& topic) {
  REQUIRE(deployment.await_exit(
              mosquitto(deployment, "pub", {"-t", "ready/" + topic, "-m", "subscribed", "-r"})) == 0);
  Child& subscriber = mosquitto(deployment, "sub", {"-t", topic, "-t", "ready/" + topic});
  deployment.await_output(subscriber, "subscribed\n");
  return subscriber;
}

void send_and_close(const job::Address& address, std::string_view bytes) {
  const int socket = connect_to(address);
  REQUIRE(socket >= 0);
  ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  ::close(socket);
}

}  // namespace

TEST_CASE("the broker and the aggregator and the trainers start in any order") {
  const std::string order = GENERATE("BAT", "BTA", "ABT", "ATB", "TBA", "TAB");
  CAPTURE(order);
  Deployment deployment(
      synthetic_job(R"({"failure_timeout_s": 0.5, "roles": {"trainer": {"realms": {"us": 1}}}})"));
  deployment.broker_address();
  bool has_broker = false;
  for (const char part : order) {
    if (part == 'B') deployment.start_broker();
    if (part == 'A')
      deployment.await_output(deployment.start_aggregator(),
                              has_broker ? "committers dial" : "cannot reach the broker");
    if (part == 'T') {
      for (const char* id : {"us/0", "eu/1", "eu/0"}) deployment.start_trainer(id);
      if (order.back() != 'T')
        deployment.await_output(deployment.last(),
                                has_broker ? "waiting for the aggregator" : "cannot reach the broker");
    }
    has_broker = has_broker || part == 'B';
  }
  deployment.await_success();
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
  CHECK(trainers_in(deployment.events("round").at(0)).size() == 3);
}

TEST_CASE("mosquitto_sub and fedring watch show the rounds") {
  Deployment deployment(synthetic_job());
  deployment.start_broker();
  Child& dashboard = subscribe(deployment, "fedring/trial/dashboard");
  Child& events = subscribe(deployment, "fedring/trial/events");
  Child& aggregator = deployment.start_aggregator();
  for (const char* id : {"eu/0", "eu/1", "us/0"}) deployment.start_trainer(id);
  deployment.await_output(dashboard, R"("waiting_for":["us/1"])");
  Child& watch = deployment.start({program("fedring"), "watch", "job.json"});
  deployment.await_output(watch, "waiting for us/1");
  deployment.start_trainer("us/1");
  REQUIRE(deployment.await_exit(aggregator) == 0);

  deployment.await_output(events, R"("event":"done")");
  CHECK(events.output() == "subscribed\n" + read_file(deployment.folder() / "out/events.jsonl"));

  deployment.await_output(dashboard, R"("state":"done")");
  std::vector<std::string> seen;
  std::istringstream lines(dashboard.output().substr(std::string("subscribed\n").size()));
  for (std::string line; std::getline(lines, line);) {
    const json snapshot = json::parse(line);
    seen.push_back(snapshot["state"].get<std::string>() + " " + snapshot["round"].dump() + "/" +
                   snapshot["rounds"].dump());
  }
  seen.erase(std::ranges::unique(seen).begin(), seen.end());
  CHECK(seen == std::vector<std::string>{"waiting 0/3", "running 0/3", "running 1/3", "running 2/3",
                                         "running 3/3", "done 3/3"});

  CHECK(deployment.await_exit(watch) == 0);
  CHECK_THAT(watch.output(),
             ContainsSubstring("round 2/3  2 realms, 4 trainers") && ContainsSubstring("job trial is done"));
  Child& late = mosquitto(deployment, "sub", {"-t", "fedring/trial/dashboard", "-C", "1"});
  REQUIRE(deployment.await_exit(late) == 0);
  CHECK(json::parse(late.output())["realms"]["eu"]["trainers"] == json{"eu/0", "eu/1"});
}

TEST_CASE("the aggregator's traffic is one model up and one down for each realm and round") {
  constexpr double model_bytes = 3 * 250'000 * 4;
  constexpr int rounds = 4;
  json job = synthetic_job(
      R"({"rounds": 4, "roles": {"trainer": {"realms": {"eu": 3}}}, "model": {"tensors": 3, "elements": 250000}})");
  job["channels"]["ring"]["sync"] = GENERATE("weights", "gradients");
  Deployment deployment(job);
  const job::Address listen = orchestrator::free_loopback_address();
  Relay relay(listen);
  deployment.start_broker();
  deployment.start_aggregator({"--listen", listen.text(), "--advertise", relay.address().text()});
  for (const char* id : {"eu/0", "eu/1", "eu/2", "us/0", "us/1"}) deployment.start_trainer(id);
  deployment.await_success();

  REQUIRE(deployment.events("round").size() == rounds);
  for (const json& round : deployment.events("round")) {
    CHECK(round["bytes_up"].get<double>() == Approx(2 * model_bytes).epsilon(0.002));
    CHECK(round["bytes_down"].get<double>() == Approx(2 * model_bytes).epsilon(0.002));
  }
  // The relay counts for itself. Besides the rounds, the initial weights go up and the final model goes down.
  CHECK(static_cast<double>(relay.up().bytes) == Approx((2 * rounds + 1) * model_bytes).epsilon(0.002));
  CHECK(static_cast<double>(relay.down().bytes) == Approx((2 * rounds + 2) * model_bytes).epsilon(0.002));
  std::uint64_t reported = 0;
  for (const char* kind : {"start", "round", "done"}) {
    for (const json& event : deployment.events(kind)) reported += event["bytes_up"].get<std::uint64_t>();
  }
  constexpr std::uint64_t heartbeat_bytes = 64;  // Those are not reported.
  CHECK((relay.up().bytes - reported) % heartbeat_bytes == 0);
  CHECK(relay.up().bytes - reported < 1000 * heartbeat_bytes);
}

TEST_CASE("garbage on a socket or a topic is dropped and logged and the job goes on") {
  Deployment deployment(
      synthetic_job(R"({"model": null, "roles": {"trainer": {"command": ["scripted-trainer"]}}})"));
  deployment.start_broker();
  Child& of_trainer = subscribe(deployment, "fedring/trial/presence/eu/1");
  Child& of_aggregator = subscribe(deployment, "fedring/trial/aggregator");
  deployment.hold("eu/1", 2, 1);
  Child& aggregator = deployment.start_aggregator();
  for (const char* id : {"eu/0", "us/0", "us/1", "eu/1"}) deployment.start_trainer(id, "scripted-trainer");
  Child& trainer = deployment.last();
  deployment.await_output(trainer, "held at 2.1");

  const channels::FrameBytes foreign = channels::encode({.fence = {channels::job_tag("another"), 1}});
  for (Child* heard : {&of_trainer, &of_aggregator}) {
    deployment.await_output(*heard, "}\n");
    std::istringstream output(heard->output().substr(std::string("subscribed\n").size()));
    json first;
    output >> first;
    const job::Address address = job::parse_address(first["address"].get<std::string>());
    send_and_close(address, "GET / HTTP/1.1\r\n" + std::string(200, 'x'));
    send_and_close(address, {reinterpret_cast<const char*>(foreign.data()), foreign.size()});
    send_and_close(address, "frng");
    heard->signal(SIGKILL);
  }
  const std::vector<std::string> payloads{"",
                                          "\xFF\xFE",
                                          "{}",
                                          R"({"type": "view", "members": 7})",
                                          R"({"id": "eu/1", "incarnation": -1})",
                                          std::string(100'000, '[')};
  for (const char* topic :
       {"presence/eu/1", "presence/x", "aggregator", "inbox/eu/1", "events", "dashboard"}) {
    for (const std::string& payload : payloads) {
      REQUIRE(deployment.await_exit(mosquitto(
                  deployment, "pub", {"-t", std::string("fedring/trial/") + topic, "-m", payload})) == 0);
    }
  }
  for (Child* process : {&aggregator, &trainer}) {
    deployment.await_output(*process, "it does not speak fedring's protocol");
    deployment.await_output(*process, "a frame is for another job or view");
    deployment.await_output(*process, R"(dropped a message on "fedring/trial/aggregator")");
  }
  deployment.release("eu/1", 2, 1);
  deployment.await_success();
  CHECK(deployment.events("leave").empty());
  require_uniform(deployment.model(), 5);
  CHECK_THAT(trainer.output(), ContainsSubstring("final weight 5.000"));
}

TEST_CASE("bad usage of a worker gets status 2 and the cause") {
  const auto [arguments,
              expected] = GENERATE(Catch::Generators::table<std::vector<std::string>, std::string>({
      {{"fedring-trainer", "job.json", "--realm", "ue", "--index", "0"},
       R"(no realm is named "ue"; did you mean "eu"?)"},
      {{"fedring-trainer", "job.json", "--realm", "eu", "--index", "one"}, "expected a whole number"},
      {{"fedring-trainer", "job.json", "--realm", "eu"}, "index is not given; pass it or set FEDRING_INDEX"},
      {{"fedring-trainer", "job.json", "--realm", "eu", "--index", "0"}, "no broker is named"},
      {{"fedring-aggregator", "job.json", "--broker", "localhost"}, "write mqtt://HOST:PORT"},
      {{"fedring-aggregator", "job.json", "--shard", "1"}, "has only shard 0"},
      {{"fedring-aggregator", "job.json", "--broker", "mqtt://127.0.0.1:1", "--out", "job.json"},
       "cannot write there"},
      {{"fedring", "valdate", "job.json"}, R"(did you mean "validate"?)"},
      {{"fedring", "validate", "missing.json"}, "missing.json: cannot read it: No such file"},
      {{"fedring", "run", "job.json", "--fast"}, "--fast"},
  }));
  Deployment deployment(synthetic_job());
  std::vector<std::string> command = arguments;
  command.front() = program(command.front());
  CHECK(deployment.await_exit(deployment.start(command)) == 2);
  CHECK_THAT(deployment.last().output(), ContainsSubstring(expected));
}

TEST_CASE("the commands that plan prints run the job") {
  Deployment deployment(synthetic_job(R"({"roles": {"trainer": {"realms": {"us": null, "us/west": 1}}}})"));
  deployment.start_broker();
  REQUIRE(deployment.await_exit(
              deployment.start({program("fedring"), "plan", "job.json", "--json", "--out", "out"})) == 0);
  const json workers = json::parse(deployment.last().output())["workers"];
  REQUIRE(workers.size() == 4);
  CHECK(workers[0]["kind"] == "aggregator");
  CHECK(workers[3] ==
        patched(workers[3],
                R"({"id": "us/west/0", "role": "trainer", "kind": "trainer", "realm": "us/west"})"));
  for (const json& worker : workers) deployment.start(worker["command"]);
  deployment.await_success();
  CHECK(trainers_in(deployment.events("round").at(2)) ==
        std::vector<std::string>{"eu/0", "eu/1", "us/west/0"});
}

}  // namespace fedring::test
