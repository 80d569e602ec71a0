// Times a round of configs/synthetic.json, with a checkpoint every round, beside what bare loopback TCP needs
// for the bytes that cross the aggregator in that round. Exits with status 1 if the ratio passes the target.
//
// Usage: bench-round [FOLDER]. Checkpoints go into a new folder in FOLDER, by default beside the program.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "channels/loop.hpp"
#include "diagnostics/error.hpp"
#include "job/parse.hpp"
#include "job/tensors.hpp"
#include "orchestrator/child.hpp"
#include "tensor/file.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;

constexpr double target_ratio = 8;
constexpr int passes = 3;
constexpr int transfers_in_a_pass = 15;
constexpr int warm_up_rounds = 3;  // The pools fill in these.
constexpr std::size_t write_bytes = std::size_t{1} << 20U;

void require(bool succeeded, const char* call) {
  if (!succeeded) throw RunError(fmt::format("{}: {}", call, system_cause()));
}

double seconds_for(const std::function<void()>& work) {
  const channels::Duration start = channels::steady_time();
  work();
  return job::in_seconds(channels::steady_time() - start);
}

/// From one buffer of 1 MiB into another. Both stay in the cache, so this is the best case for TCP.
void time_bare_tcp(std::size_t bytes, std::vector<double>& times) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = ::socket(AF_INET, SOCK_STREAM, 0);
  const int sender = ::socket(AF_INET, SOCK_STREAM, 0);
  if (listener < 0 || sender < 0) throw RunError("socket: " + system_cause());
  require(::bind(listener, generic, size) == 0 && ::listen(listener, 1) == 0 &&
              ::getsockname(listener, generic, &size) == 0,
          "listen");
  require(::connect(sender, generic, size) == 0, "connect");
  const int receiver = ::accept(listener, nullptr, nullptr);
  require(receiver >= 0, "accept");

  const auto move_all = [bytes](auto call, int socket) {
    std::vector<char> buffer(write_bytes, 1);
    for (std::size_t left = bytes; left > 0;) {
      const ssize_t count = call(socket, buffer.data(), std::min(left, write_bytes));
      require(count > 0, "transfer");
      left -= count;
    }
  };
  for (int i = 0; i < transfers_in_a_pass; ++i) {
    times.push_back(seconds_for([&] {
      const std::jthread sending([&] { move_all(::write, sender); });
      move_all(::read, receiver);
    }));
  }
  for (const int socket : {listener, sender, receiver}) ::close(socket);
}

void time_bare_disk(const fs::path& folder, std::size_t bytes, std::vector<double>& times) {
  const std::vector<std::byte> data(bytes, std::byte{1});
  for (int i = 0; i < transfers_in_a_pass / 3; ++i) {
    const tensor::File file(folder, tensor::File::Mode::scratch);
    times.push_back(seconds_for([&] {
      file.write(0, data);
      file.sync();
    }));
  }
}

void time_rounds(const fs::path& fedring, const fs::path& job, const fs::path& out,
                 std::vector<double>& times) {
  orchestrator::Child run({{fedring, "run", job, "--out", out}, out.string() + ".log"});
  while (!run.ending()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  if (!run.ending().value().clean()) throw RunError(run.output());
  std::ifstream log(out / "events.jsonl");
  for (std::string line; std::getline(log, line);) {
    const auto event = nlohmann::json::parse(line);
    if (event["event"] == "round" && event["round"] > warm_up_rounds) times.push_back(event["seconds"]);
  }
}

/// Prints the median and the quartiles, and returns the median.
double report(const std::string& what, std::vector<double> times) {
  std::ranges::sort(times);
  const auto quartile = [&](std::size_t which) { return times.at(times.size() * which / 4) * 1000; };
  fmt::print("{:<44}{:7.1f} ms  (quartiles {:.1f} and {:.1f}, of {})\n", what, quartile(2), quartile(1),
             quartile(3), times.size());
  return quartile(2);
}

int run(int argc, char** argv) {
  const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
  const job::Job job = job::load(fs::path(FEDRING_SOURCE) / "configs/synthetic.json");
  std::size_t model_bytes = 0;
  for (const job::TensorSpec& tensor : job::built_in_tensors(job))
    model_bytes += tensor.elements() * sizeof(float);
  const std::size_t traffic = 2 * job.realms().size() * model_bytes;

  const fs::path folder =
      (argc > 1 ? fs::path(argv[1]) : programs.parent_path()) / fmt::format("bench-{}", ::getpid());
  fs::create_directories(folder);
  std::vector<double> tcp;
  std::vector<double> disk;
  std::vector<double> rounds;
  for (int pass = 0; pass < passes; ++pass) {  // Taking turns spreads the machine's moods over all three.
    time_bare_tcp(traffic, tcp);
    time_bare_disk(folder, model_bytes, disk);
    time_rounds(programs / "fedring", job.file, folder / std::to_string(pass), rounds);
  }
  fs::remove_all(folder);

  const double bare = report(fmt::format("bare loopback TCP, {} MB", traffic / 1'000'000), tcp);
  report(fmt::format("bare write and fsync, {} MB", model_bytes / 1'000'000), disk);
  const double ratio = report("a round with its checkpoint", rounds) / bare;
  fmt::print("a round takes {:.1f} times the bare TCP; the target is at most {}\n", ratio, target_ratio);
  return ratio <= target_ratio ? status_done : status_failed;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run(argc, argv); });
}
