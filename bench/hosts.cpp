#include "bench/hosts.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <sstream>

#include "bench/drill.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// tbf counts whole Ethernet frames.
constexpr double frame_over_payload = 1514.0 / 1448;

void run(const fs::path& log, Words command, const std::string& more) {
  std::istringstream words(more);
  for (std::string word; words >> word;) command.push_back(word);
  orchestrator::Child child({command, log});
  Drill::await(more, [&] { return child.ending().has_value(); });
  if (!child.ending().value().clean()) throw RunError(more + ": " + child.output());
}

}  // namespace

Hosts::Hosts()
    : home_(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)),
      log_(fs::temp_directory_path() / fmt::format("fedring-hosts-{}.log", ::getpid())) {
  if (::unshare(CLONE_NEWNET) != 0) throw RunError("cannot make a network namespace: " + system_cause());
  run(log_, {}, "ip link set lo up");
  // Left to itself, a bridge changes its address as ports are added, and the hosts so far lose it.
  run(log_, {}, "ip link add switch up address 02:00:00:00:00:01 type bridge");
  run(log_, {}, fmt::format("ip address add {}/24 dev switch", hub));
}

Hosts::~Hosts() {
  ::setns(home_, CLONE_NEWNET);
  ::close(home_);
  std::error_code ignored;
  fs::remove(log_, ignored);
}

Hosts::Host Hosts::add(double bytes_per_s) {
  const std::string pid = std::to_string(
      keepers_.emplace_back(orchestrator::Launch{{"unshare", "--net", "sleep", "infinity"}, log_}).pid());
  Drill::await("a namespace", [&] {
    return fs::read_symlink("/proc/" + pid + "/ns/net") != fs::read_symlink("/proc/thread-self/ns/net");
  });
  Host host{fmt::format("10.77.0.{}", keepers_.size() + 1), {"nsenter", "--net", "--target", pid}};
  const std::string port = fmt::format("port{}", keepers_.size());
  run(log_, {}, fmt::format("ip link add {} up master switch type veth peer name wire netns {}", port, pid));
  run(log_, host.enter, "ip link set lo up");
  run(log_, host.enter, "ip link set wire up");
  run(log_, host.enter, fmt::format("ip address add {}/24 dev wire", host.address));
  const std::string shaping =
      fmt::format("root tbf rate {:.0f}bit burst 96kb latency 20ms", 8 * bytes_per_s * frame_over_payload);
  run(log_, {}, fmt::format("tc qdisc add dev {} {}", port, shaping));
  run(log_, host.enter, "tc qdisc add dev wire " + shaping);
  return host;
}

}  // namespace fedring::bench
